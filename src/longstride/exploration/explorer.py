"""The explorer, which tracks each environment's mode and chooses the actions in explore mode."""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longstride.errors import InputError
from longstride.exploration.bandit import Bandit
from longstride.exploration.novelty import NoveltySeeker
from longstride.exploration.settings import (
    ExplorerSettings,
    explorer_settings,
    idle_explorer_settings,
    split_explorer,
)
from longstride.exploration.triggers import ByProbability, Moment
from longstride.seeds import generator

logger = logging.getLogger(__name__)


def make_explorer(
    name: str,
    n_envs: int,
    n_actions: int,
    seed: int = 0,
    *,
    action_names: Sequence[str] | None = None,
    **settings: Any,
) -> "Explorer":
    """Make an explorer for discrete actions, to use in your own loop in place of epsilon-greedy.

    At each step, call `actions, exploring = explorer.select(greedy_actions, values)`, step the
    environments with `actions`, and then call `explorer.observe(rewards, dones)`.

    Args:
        name: The explorer: "greedy", "monolithic" (epsilon-greedy), "switching", "episodic",
            "ez-greedy", "informed", "adaptive" or "macro". Settings may follow a colon, as in
            "switching:rate=0.01".
        n_envs: The number of environments that step together.
        n_actions: The number of discrete actions.
        seed: The seed of the explorer's random choices.
        action_names: A name for each action, so that a macro can be written with names.
        **settings: Settings that override the named explorer's, such as `rate`, `share`,
            `duration`, `mode`, `trigger` or `macro`.

    Returns:
        An `Explorer`, with every environment at the start of an episode.

    Raises:
        InputError: If the name is unknown, or a setting is invalid.

    >>> explorer = make_explorer("macro", n_envs=1, n_actions=3, macro=(2, 1), share=1)
    >>> for _ in range(3):
    ...     print(*explorer.select([0]))
    ...     explorer.observe(rewards=[0.0], dones=[False])
    [2] [ True]
    [1] [ True]
    [2] [ True]
    """
    if min(n_envs, n_actions) < 1 or seed < 0:
        raise InputError("n_envs and n_actions must be at least 1, and the seed at least 0.")
    name, inline = split_explorer(name)
    names = action_names or [str(action) for action in range(n_actions)]
    checked = explorer_settings(name, inline | settings, names)
    for warning in idle_explorer_settings(name, inline | settings, has_discounts=False):
        logger.warning(warning)
    return Explorer(checked, n_envs, n_actions, generator(seed, "explorer"))


def refuse_persistent(settings: ExplorerSettings) -> None:
    """Raise InputError for the explorer `persistent`, which can't override a policy's actions.

    It works only inside the on-policy learners, where it supplies the noise that samples actions.
    """
    if settings.mode == "noise":
        raise InputError("persistent is for training a2c, ppo and curiosity, which sample.")


class Explorer:
    """A layer over a policy that switches each environment between exploit and explore mode.

    Call `select` and then `observe` once for each step of the environments.
    """

    def __init__(
        self, settings: ExplorerSettings, n_envs: int, n_actions: int, rng: np.random.Generator
    ) -> None:
        refuse_persistent(settings)
        self.settings = settings
        self._seeker = NoveltySeeker(n_envs, n_actions, rng) if settings.mode == "novelty" else None
        self._actions = np.zeros(n_envs, np.int64)
        self._shape = (n_envs,)
        self._n_actions = n_actions
        self._rng = rng
        kind = settings.trigger_kind
        self._trigger = kind.make(n_envs, rng, *(getattr(settings, key) for key in kind.settings))
        self._lengths, chances = settings.durations()
        self._cumulative_chances = chances.cumsum()[:-1]
        # A trigger that fires only at an episode's start explores whole episodes, so its rate is
        # already its share. A mean length of 1 makes the two equal.
        self._mean_length = 1 if kind.per_episode else float(self._lengths @ chances)
        self._macro = np.array(settings.macro, dtype=np.int64)
        self._gammas = np.full(n_envs, settings.gamma)
        self._rates = np.full(n_envs, settings.rate)
        self._steps_left, self._episode_steps, self._held, self._arms = np.zeros((4, n_envs), int)
        self._returns = np.zeros(n_envs)
        self._bandit = Bandit(len(settings.arms), rng) if settings.bandit else None
        if settings.share is not None:
            self.set_share(settings.share)
        if self._bandit:
            self._pick_arms(self._bandit, np.arange(n_envs))

    @property
    def share(self) -> float | None:
        """Return the expected share of explore steps in long episodes, or None if it is unknown."""
        if not self.settings.can_aim_at_share:
            return None
        rate = float(self._rates[0])
        return rate * self._mean_length / (rate * self._mean_length + 1 - rate)

    def set_share(self, share: float) -> None:
        """Set the trigger's rate so that this share of all steps are explore steps.

        Call it repeatedly to follow a schedule. Raise InputError if the explorer can't aim at a
        share, for instance because its trigger depends on values.
        """
        if not self.settings.can_aim_at_share or not 0 <= share <= 1:
            raise InputError("Only a blind explorer takes a share, which must be from 0 to 1.")
        self._rates.fill(self._rate_for(share))

    def for_warm_up(self) -> "Explorer":
        """Return a copy that explores all the time, for filling a replay buffer before learning.

        The copy starts a new explore period as soon as one ends. An explorer that plays a macro
        does so for only half of the steps, or it would try nothing else.
        """
        share = 0.5 if self.settings.mode == "macro" else 1.0
        clone = copy.copy(self)
        clone._trigger, clone._bandit = ByProbability(self._shape[0], self._rng), None
        clone._rates = np.full(self._shape, self._rate_for(share))
        clone._steps_left, clone._episode_steps, clone._held = np.zeros((3, *self._shape), int)
        clone._returns = np.zeros(self._shape)
        return clone

    def select(
        self,
        greedy_actions: ArrayLike,
        values: ArrayLike | None = None,
        *,
        masks: Any = None,
        observations: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the action for each environment, and a boolean array that marks explore steps.

        Args:
            greedy_actions: The policy's action in each environment, which exploit mode keeps.
            values: The value estimate of each observation. Only informed triggers need these.
            masks: The allowed actions [n_envs, n_actions], to which explore steps keep.
            observations: An observation for each environment. Only the mode `novelty` needs these.
        """
        if self._seeker and observations is None:
            raise InputError("The mode novelty needs select(..., observations=observations).")
        if self._seeker:
            self._seeker.visit(_as_rows(observations))
        self._actions = actions = self._per_env(greedy_actions, "greedy_actions", np.int64).copy()
        values = None if values is None else self._per_env(values, "values", float)
        masks = None if masks is None else np.asarray(masks, dtype=bool)
        is_free = self._steps_left == 0
        fires = self._trigger.fire(Moment(self._rates, is_free, self._episode_steps, values))
        if self.settings.start == "explore":
            fires = fires | (self._episode_steps == 0)
        if len(entering := (is_free & fires).nonzero()[0]):
            self._enter(entering, masks)
        if len(members := self._steps_left.nonzero()[0]):
            members, explored = self._explore(members, masks)
            actions[members] = explored
        exploring = self._steps_left > 0
        self._steps_left -= exploring
        return actions, exploring

    def observe(
        self,
        rewards: ArrayLike,
        dones: ArrayLike,
        *,
        discounts: ArrayLike | None = None,
        raw_rewards: ArrayLike | None = None,
    ) -> None:
        """Tell the explorer the outcome of the actions that `select` last returned.

        Args:
            rewards: The reward in each environment.
            dones: True wherever an episode ended, by termination or by truncation.
            discounts: Each step's discount, which the trigger then uses in place of `gamma`.
            raw_rewards: The rewards whose sum a bandit maximises, if they differ from `rewards`.
        """
        rewards, dones = (
            self._per_env(rewards, "rewards", float),
            self._per_env(dones, "dones", bool),
        )
        if hasattr(self._trigger, "observe"):
            gammas = (
                self._gammas if discounts is None else self._per_env(discounts, "discounts", float)
            )
            self._trigger.observe(rewards, dones, gammas)
        if self._seeker:
            self._seeker.record_actions(self._actions, dones)
        self._episode_steps += 1
        self._returns += rewards if raw_rewards is None else np.asarray(raw_rewards)
        if len(ended := dones.nonzero()[0]):
            if self._bandit:
                for member in ended:
                    self._bandit.update(self._arms[member], self._returns[member])
                self._pick_arms(self._bandit, ended)
            self._steps_left[ended] = self._episode_steps[ended] = self._returns[ended] = 0

    def _rate_for(self, share: float) -> float:
        """Return the rate of entering explore mode that gives this share of explore steps."""
        return share / (self._mean_length * (1 - share) + share)

    def _pick_arms(self, bandit: Bandit, members: np.ndarray) -> None:
        """Let the bandit choose the rate or the duration for these environments' next episodes."""
        self._arms[members] = [bandit.pick() for _ in members]
        if self.settings.bandit == "rate":
            self._rates = np.take(self.settings.arms, self._arms)

    def _enter(self, members: np.ndarray, masks: np.ndarray | None) -> None:
        """Start an explore period in these environments, drawing its length and held action."""
        if self.settings.bandit == "duration":
            lengths = np.take(self.settings.arms, self._arms[members])
        elif len(self._lengths) == 1:
            lengths = self._lengths
        else:
            draws = self._rng.random(len(members))
            lengths = self._lengths[self._cumulative_chances.searchsorted(draws)]
        self._steps_left[members] = lengths
        if self.settings.mode == "hold":
            self._held[members] = self._random_actions(members, masks)

    def _explore(
        self, members: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose the explore actions of these environments, and return both as a pair of arrays.

        If a mask forbids the next action of a macro or a hold, that environment's explore period
        ends, and it is left out of the result.
        """
        if self.settings.mode == "uniform":
            return members, self._random_actions(members, masks)
        if self._seeker:
            return members, self._seeker.actions(members, masks)
        is_held = self.settings.mode == "hold"
        actions = self._held[members] if is_held else self._macro[-self._steps_left[members]]
        if masks is None:
            return members, actions
        allowed = masks[members, actions]
        self._steps_left[members[~allowed]] = 0
        return members[allowed], actions[allowed]

    def _random_actions(self, members: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        if masks is None:
            return (self._rng.random(len(members)) * self._n_actions).astype(np.int64)
        return (masks[members] + self._rng.random(masks[members].shape)).argmax(axis=1)

    def _per_env(self, given: ArrayLike, name: str, dtype: type) -> np.ndarray:
        """Return an argument as an array, after checking that it has an entry for each env."""
        array: np.ndarray = np.asarray(given, dtype=dtype)
        if array.shape != self._shape:
            raise InputError(f"{name} must have the shape {self._shape}, not {array.shape}.")
        return array


def _as_rows(observations: Any) -> np.ndarray:
    """Return observations as one array with a row for each environment.

    They may be an array, a dictionary of batched arrays, or a list of arrays or of dictionaries.
    """
    if isinstance(observations, Mapping):
        return np.hstack([np.reshape(each, (len(each), -1)) for each in observations.values()])
    if isinstance(observations[0], Mapping):
        return np.array([np.hstack([*map(np.ravel, each.values())]) for each in observations])
    return np.array([*observations])
