"""Playing macros on a batch of environments, and what the macro paper's Eq. 3 to 5 make of them.

A decision that takes k primitive steps, with rewards r[0] .. r[k-1], has the Bellman target

    by decision:  r[0] +       r[1] + ... + gamma   V(s')
    by step:      r[0] + gamma r[1] + ... + gamma^k V(s')

Both are `reward + discount * V(next observation)` of a `Transition`, so no learner needs to know
what a macro is.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from longstride.envs.batch import GAME_OVER, LIFE_LOST, TERMINATED, Batch
from longstride.macros.parsing import Macro

_GOES_ON = np.array([not flags & (TERMINATED | LIFE_LOST) for flags in range(8)], dtype=float)


class Episode(NamedTuple):
    """A whole game."""

    member: int
    raw_return: float
    terminated: bool


class Transition(NamedTuple):
    """One decision in each environment. Every array's first axis is the environment."""

    rewards: np.ndarray  # for learning: clipped and discounted step by step, if so set
    discounts: np.ndarray  # of the next value; 0 after a termination or a lost life
    durations: np.ndarray  # primitive steps taken
    ends: np.ndarray  # the learning episode ended, for whatever reason: returns stop here
    next_observations: np.ndarray  # from before any reset
    next_masks: np.ndarray | None
    raw_rewards: np.ndarray
    episodes: list[Episode]  # the games that ended


class Executor:
    """A batch that is stepped by decisions. `choices` has the primitive actions of each."""

    def __init__(
        self,
        batch: Batch,
        choices: Sequence[Macro],
        *,
        gamma: float = 1.0,
        discount: Literal["decision", "step"] = "decision",
        clip_rewards: bool = False,
        action_masks: bool = False,
    ) -> None:
        self.batch = batch
        self.n_envs = batch.n_envs
        self.choice_shape = (batch.n_envs, len(choices))
        # _actions[k, choice] is the k-th primitive action of the choice, or -1 past its end.
        self._actions = np.full((max(map(len, choices)) + 1, len(choices)), -1)
        for choice, actions in enumerate(choices):
            self._actions[: len(actions), choice] = actions
        self._has_macros = len(self._actions) > 2
        self._gamma = gamma
        self._discounts = _GOES_ON * gamma  # by decision, for each value of the flags
        self._by_step = discount == "step"
        self._clips = clip_rewards
        self._masked = action_masks
        self._everyone = np.arange(self.n_envs)
        self._one_step = np.ones(self.n_envs, dtype=np.int64)
        self._returns = np.zeros(self.n_envs)
        self._observe()

    def step(self, choices: np.ndarray) -> Transition:
        raw_rewards, flags = self.batch.step(self._everyone, self._actions[0].take(choices))
        rewards = np.sign(raw_rewards) if self._clips else raw_rewards.copy()
        durations = self._one_step.copy()
        if self._has_macros:
            self._finish_macros(choices, raw_rewards, rewards, flags, durations)
        self._returns += raw_rewards
        self._observe()
        next_observations, next_masks = self.observations, self.masks
        episodes = self._restart(flags) if np.count_nonzero(flags) else []
        if self.masks is not None and not self.masks.any(axis=1).all():
            raise ValueError("The action mask allows no action, but the episode has not ended.")
        if self._by_step:
            discounts = _GOES_ON.take(flags) * self._gamma**durations
        else:
            discounts = self._discounts.take(flags)
        ends = flags.astype(bool)
        return Transition(
            rewards,
            discounts,
            durations,
            ends,
            next_observations,
            next_masks,
            raw_rewards,
            episodes,
        )

    def _finish_macros(
        self,
        choices: np.ndarray,
        raw_rewards: np.ndarray,
        rewards: np.ndarray,
        flags: np.ndarray,
        durations: np.ndarray,
    ) -> None:
        """Play each macro on from its second action, adding to the arrays in place."""
        for k in range(1, len(self._actions) - 1):
            actions = self._actions[k].take(choices)
            playing = (actions >= 0) & (flags == 0)
            if self._masked:
                playing &= (durations == k) & self.batch.masks()[self._everyone, actions]
            members = playing.nonzero()[0]
            if not len(members):
                return
            reward, flags[members] = self.batch.step(members, actions[members])
            durations += playing
            if np.count_nonzero(reward):
                raw_rewards[members] += reward
                reward = np.sign(reward) if self._clips else reward
                rewards[members] += self._gamma**k * reward if self._by_step else reward

    def _observe(self) -> None:
        self.observations = self.batch.observe()
        # A macro is allowed when its first action is.
        self.masks = self.batch.masks()[:, self._actions[0]] if self._masked else None

    def _restart(self, flags: np.ndarray) -> list[Episode]:
        members = (flags & GAME_OVER).nonzero()[0]
        episodes = [
            Episode(i, float(self._returns[i]), bool(flags[i] & TERMINATED))
            for i in members.tolist()
        ]
        if episodes:
            self._returns[members] = 0
            self.batch.reset(members)
            self._observe()
        return episodes
