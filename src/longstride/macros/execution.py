"""Turn an agent's decisions into primitive steps of a batch, as in the macro paper's Eq. 3 to 5.

A primitive step is one step of the environment. A decision is one action of the agent, and lasts
several primitive steps if it picks a macro or its action is held. `DiscreteStrides`, `MultiStrides`
and `BoxStrides` define what a decision plays, each for one kind of action space, and `Executor`
plays it.

A decision that takes k primitive steps, with rewards r[0] .. r[k-1], has the Bellman target

    by decision:  r[0] +       r[1] + ... + gamma   V(s')
    by step:      r[0] + gamma r[1] + ... + gamma^k V(s')

Both are `reward + discount * V(next observation)` of a `Transition`, so no learner needs to know
what a macro is.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from longstride.envs.batch import GAME_OVER, LIFE_LOST, TERMINATED, Batch
from longstride.envs.categoricals import Categoricals
from longstride.errors import InputError
from longstride.macros.durations import TimedBox, durations_up_to
from longstride.macros.parsing import MAX_LENGTH, Macro

# For each value of a step's flags, this is 1 if the next state's value counts and 0 if it doesn't.
_BOOTSTRAPS = np.array([not flags & (TERMINATED | LIFE_LOST) for flags in range(8)], dtype=float)
_NO_MASKS = "A Box of actions has no masks."


class Episode(NamedTuple):
    """The result of one finished episode, which for Atari is a whole game with all of its lives."""

    member: int  # the index of the environment in its batch
    raw_return: float
    terminated: bool


class Transition(NamedTuple):
    """The outcome of one decision in a batch. Each array has one row per environment."""

    rewards: np.ndarray  # the rewards to learn from, after any clipping, discounting and bonus
    discounts: np.ndarray  # the factor on the next value; 0 after a termination or a lost life
    durations: np.ndarray  # the number of primitive steps taken
    ends: np.ndarray  # true after a termination, truncation or lost life, where returns stop
    next_observations: np.ndarray  # the observations after the decision, before any reset
    next_masks: np.ndarray | None  # the action masks that go with `next_observations`
    raw_rewards: np.ndarray  # the undiscounted sum of the environment's rewards, for scores
    episodes: list[Episode]  # the episodes that ended, not counting lost lives


def choices_of(n_actions: int, macros: Sequence[Macro], repeat: int = 1) -> tuple[Macro, ...]:
    """Return the sequence of primitive actions that each of the agent's discrete choices plays.

    The `n_actions` single actions come first, and then the macros. Every primitive action in a
    sequence is repeated `repeat` times.

    >>> choices_of(2, [(0, 1)], repeat=2)
    ((0, 0), (1, 1), (0, 0, 1, 1))
    """
    is_whole = isinstance(repeat, Integral) and not isinstance(repeat, bool)
    if not is_whole or not 1 <= repeat <= MAX_LENGTH:
        raise InputError(f"repeat must be a whole number from 1 to {MAX_LENGTH:,}, not {repeat!r}.")
    longest = max(map(len, macros), default=1)
    if longest * repeat > MAX_LENGTH:
        raise InputError(
            f"With repeat {repeat}, a macro of {longest:,} actions lasts {longest * repeat:,} "
            f"steps, which is over the limit of {MAX_LENGTH:,}."
        )
    unrepeated = [*((action,) for action in range(n_actions)), *macros]
    return tuple(tuple(action for action in each for _ in range(repeat)) for each in unrepeated)


class DiscreteStrides:
    """A discrete action space in which each action plays a fixed sequence of primitive actions.

    These actions are called choices. `MultiStrides` and `BoxStrides` have the same methods, in
    which `actions` always has one decision for each environment. `longest` is the most primitive
    steps that a decision can last.
    """

    box = None

    def __init__(self, choices: Sequence[Macro]) -> None:
        self._lengths = np.array([len(each) for each in choices])
        self.longest = int(self._lengths.max())
        self._table = np.zeros((self.longest, len(choices)), np.int64)
        for choice, actions in enumerate(choices):
            self._table[: len(actions), choice] = actions

    def blank(self, count: int) -> np.ndarray:
        """Return an array of zeros with the shape and dtype of `count` decisions."""
        return np.zeros(count, np.int64)

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
        """Return the primitive action that each choice plays at its step `k`, counted from 0.

        The result means nothing for a choice that has fewer steps.
        """
        return self._table[k].take(actions)

    def lengths(self, actions: np.ndarray) -> np.ndarray:
        """Return the number of primitive steps that each choice lasts, unless it is cut short."""
        return self._lengths.take(actions)

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        """Convert masks of primitive actions to masks of choices.

        A choice is allowed if its first primitive action is allowed.
        """
        return masks.take(self._table[0], axis=1)

    def permits(self, masks: np.ndarray, primitives: np.ndarray) -> np.ndarray:
        """Tell for each row i whether `masks[i]` allows the primitive action `primitives[i]`."""
        return masks[np.arange(len(masks)), primitives]

    def can_choose(self, allowed: np.ndarray) -> bool:
        """Tell whether every row of `allowed`, a mask of choices, allows at least one choice."""
        return bool(allowed.any(axis=1).all())


class MultiStrides:
    """A MultiDiscrete or MultiBinary action space in which each action is held for several steps.

    A decision is a row with an index for each dimension, and lasts `repeat` steps. If `durations`,
    the longest duration, is above 1, one more index picks a duration that multiplies `repeat`. The
    methods are those of `DiscreteStrides`.
    """

    box = None

    def __init__(self, categoricals: Categoricals, repeat: int, durations: int = 1) -> None:
        self._categoricals, self.longest = categoricals, repeat * durations
        self._lengths = repeat * np.array(durations_up_to(durations))
        self._is_timed = durations > 1
        self.sizes = categoricals.sizes  # the number of values in each dimension of a decision
        if self._is_timed:
            self.sizes = np.append(self.sizes, len(self._lengths))

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self.sizes)), np.int64)

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
        """Return the decisions without their duration index. The step `k` makes no difference."""
        return actions[:, :-1] if self._is_timed else actions

    def lengths(self, actions: np.ndarray) -> np.ndarray:
        if self._is_timed:
            return self._lengths.take(actions[:, -1])
        return np.full(len(actions), self.longest)

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        """Extend masks of primitive actions to the durations, all of which are allowed."""
        if self._is_timed:
            return np.hstack([masks, np.ones((len(masks), len(self._lengths)), bool)])
        return masks

    def permits(self, masks: np.ndarray, primitives: np.ndarray) -> np.ndarray:
        """Tell for each row i whether `masks[i]` allows every dimension of `primitives[i]`."""
        entries = self._categoricals.entries(primitives)
        return np.logical_and.reduce(np.take_along_axis(masks, entries, axis=1), axis=1)

    def can_choose(self, allowed: np.ndarray) -> bool:
        """Tell whether every mask allows at least one value in every dimension of the action."""
        return self._categoricals.allows_any(allowed[:, : self._categoricals.n_entries])


class BoxStrides:
    """A continuous action space in which each action is clipped to the Box and held for some steps.

    A decision lasts `repeat` steps. If `durations`, the longest duration, is above 1, a decision
    has one more number, which picks a duration that multiplies `repeat`. The methods are those of
    `DiscreteStrides`, but a Box has no masks.
    """

    def __init__(self, box: spaces.Box, repeat: int, durations: int = 1) -> None:
        self._inner, self._repeat, self.longest = box, repeat, repeat * durations
        self._timed = TimedBox(box, durations) if durations > 1 else None
        self.box = self._timed.space if self._timed else box  # the space of the agent's decisions

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, self.box.low.size))

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
        """Return the clipped actions without their durations. The step `k` makes no difference."""
        box = self._inner
        continuous = actions[:, : box.low.size].reshape(-1, *box.shape)
        return np.minimum(np.maximum(continuous, box.low), box.high).astype(box.dtype)

    def lengths(self, actions: np.ndarray) -> np.ndarray:
        if self._timed is None:
            return np.full(len(actions), self._repeat)
        return self._repeat * self._timed.durations(actions)

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        raise TypeError(_NO_MASKS)

    def permits(self, masks: np.ndarray, primitives: np.ndarray) -> np.ndarray:
        raise TypeError(_NO_MASKS)

    def can_choose(self, allowed: np.ndarray) -> bool:
        raise TypeError(_NO_MASKS)


Strides = DiscreteStrides | MultiStrides | BoxStrides


class Executor:
    """A vector environment whose `step` plays one whole decision in every member of a batch.

    `strides` defines the primitive steps that a decision plays. Finished episodes are reset
    automatically. The attributes `observations` and `masks` are the input of the next decision.
    """

    def __init__(
        self,
        batch: Batch,
        strides: Strides,
        *,
        gamma: float = 1.0,
        discount: Literal["decision", "step"] = "decision",
        clip_rewards: bool = False,
        action_masks: bool = False,
        bonus: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Wrap a batch that has just been reset.

        Args:
            batch: The environments.
            strides: The action space of the agent's decisions.
            gamma: The discount factor.
            discount: Whether `gamma` applies once for each decision, or for each primitive step.
            clip_rewards: Whether the learner gets only the sign of each primitive step's reward.
            action_masks: Whether to read masks, and stop a decision before a forbidden action.
            bonus: A function that returns an intrinsic reward for each member. It is given the
                observations before and after a decision, and flags that are non-zero where an
                episode ended.
        """
        self._bonus = bonus
        self.batch = batch
        self.n_envs = batch.n_envs
        self._strides = strides
        self._gamma = gamma
        self._discounts = _BOOTSTRAPS * gamma  # the discount of a decision, indexed by its flags
        self._by_step = discount == "step"
        self._clips = clip_rewards
        self._masked = action_masks
        self._all_members = np.arange(self.n_envs)
        self._one_step = np.ones(self.n_envs, dtype=np.int64)
        self._returns = np.zeros(self.n_envs)
        self._observe()

    def step(self, actions: np.ndarray) -> Transition:
        """Play one decision in each environment, reset any that finish, and return the outcome."""
        first_primitives = self._strides.primitives(actions, 0)
        raw_rewards, flags = self.batch.step(self._all_members, first_primitives)
        rewards = np.sign(raw_rewards) if self._clips else self.batch.for_learning(raw_rewards)
        durations = self._one_step.copy()
        if self._strides.longest > 1:
            self._finish_macros(actions, raw_rewards, rewards, flags, durations)
        self._returns += raw_rewards
        before = self.observations
        self._observe()
        if self._bonus:
            rewards = rewards + self._bonus(before, self.observations, flags & GAME_OVER)
        next_observations, next_masks = self.observations, self.masks
        episodes = self._restart(flags) if np.count_nonzero(flags) else []
        if self.masks is not None and not self._strides.can_choose(self.masks):
            raise ValueError("The action mask allows no action, but the episode has not ended.")
        if self._by_step:
            discounts = _BOOTSTRAPS.take(flags) * self._gamma**durations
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
        actions: np.ndarray,
        raw_rewards: np.ndarray,
        rewards: np.ndarray,
        flags: np.ndarray,
        durations: np.ndarray,
    ) -> None:
        """Play each environment's chosen macro or repeat on from its second step.

        An environment stops when its macro is complete, when its episode ends, or before an action
        that its mask forbids. The arrays are updated in place: `raw_rewards` sums the environment's
        own rewards, and `rewards` the clipped or discounted ones for learning.
        """
        lengths, members = self._strides.lengths(actions), self._all_members
        for k in range(1, self._strides.longest):
            members = members[(lengths[members] > k) & (flags[members] == 0)]
            if not len(members):
                return
            primitives = self._strides.primitives(actions[members], k)
            if self._masked and (masks := self.batch.masks()) is not None:
                is_allowed = self._strides.permits(masks[members], primitives)
                if not len(members := members[is_allowed]):
                    return
                primitives = primitives[is_allowed]
            reward, flags[members] = self.batch.step(members, primitives)
            durations[members] = k + 1
            raw_rewards[members] += reward
            reward = np.sign(reward) if self._clips else self.batch.for_learning(reward)
            rewards[members] += self._gamma**k * reward if self._by_step else reward

    def _observe(self) -> None:
        self.observations = self.batch.observe()
        masks = self.batch.masks() if self._masked else None
        self.masks = None if masks is None else self._strides.allowed(masks)

    def _restart(self, flags: np.ndarray) -> list[Episode]:
        """Reset the members whose episodes are over, and return the results of those episodes."""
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
