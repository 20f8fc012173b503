"""Play choices (actions, macros and repeats) on a batch, following the macro paper's Eq. 3 to 5.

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

_GOES_ON = np.array([not flags & (TERMINATED | LIFE_LOST) for flags in range(8)], dtype=float)
_NO_MASKS = "A Box of actions has no masks."


class Episode(NamedTuple):
    """The outcome of a whole game, over all of its lives."""

    member: int
    raw_return: float
    terminated: bool


class Transition(NamedTuple):
    """The outcome of one decision in each environment, which is every array's first axis."""

    rewards: np.ndarray  # for learning: clipped and discounted step by step, if so set
    discounts: np.ndarray  # of the next value; 0 after a termination or a lost life
    durations: np.ndarray  # primitive steps taken
    ends: np.ndarray  # the learning episode ended, for whatever reason: returns stop here
    next_observations: np.ndarray  # from before any reset
    next_masks: np.ndarray | None
    raw_rewards: np.ndarray
    episodes: list[Episode]  # the games that ended


def choices_of(n_actions: int, macros: Sequence[Macro], repeat: int = 1) -> tuple[Macro, ...]:
    """Return the primitive actions that each choice plays, each held for `repeat` steps.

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


class Choices:
    """A discrete action space, each of whose choices plays a fixed list of primitive actions."""

    box = None

    def __init__(self, choices: Sequence[Macro]) -> None:
        self._lengths = np.array([len(each) for each in choices])
        self.longest = int(self._lengths.max())
        self._table = np.zeros((self.longest, len(choices)), np.int64)
        for choice, actions in enumerate(choices):
            self._table[: len(actions), choice] = actions

    def blank(self, count: int) -> np.ndarray:
        """Return an array that can hold `count` decisions."""
        return np.zeros(count, np.int64)

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
        """Return the k-th primitive action of each choice, for those that have one."""
        return self._table[k].take(actions)

    def lengths(self, actions: np.ndarray) -> np.ndarray:
        return self._lengths.take(actions)

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        """Turn masks of primitive actions into masks of choices, by each choice's first action."""
        return masks.take(self._table[0], axis=1)

    def permits(self, masks: np.ndarray, primitives: np.ndarray) -> np.ndarray:
        """Tell whether each mask of primitive actions allows the primitive action in its row."""
        return masks[np.arange(len(masks)), primitives]

    def can_choose(self, allowed: np.ndarray) -> bool:
        """Tell whether each mask of choices leaves something to choose."""
        return bool(allowed.any(axis=1).all())


class Combinations:
    """A MultiDiscrete or MultiBinary space, each of whose actions is held for some steps.

    A decision is a row with an index for each dimension and, with durations, one for its duration.
    """

    box = None

    def __init__(self, categoricals: Categoricals, repeat: int, durations: int = 1) -> None:
        self._categoricals, self.longest = categoricals, repeat * durations
        self._lengths = repeat * np.array(durations_up_to(durations))
        self._is_timed = durations > 1
        self.sizes = categoricals.sizes  # of the categoricals that the agent picks from
        if self._is_timed:
            self.sizes = np.append(self.sizes, len(self._lengths))

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self.sizes)), np.int64)

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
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
        entries = self._categoricals.entries(primitives)
        return np.logical_and.reduce(np.take_along_axis(masks, entries, axis=1), axis=1)

    def can_choose(self, allowed: np.ndarray) -> bool:
        return self._categoricals.allows_any(allowed[:, : self._categoricals.n_entries])


class Repeats:
    """A Box of actions, each of which is clipped to its bounds and held for some steps."""

    def __init__(self, box: spaces.Box, repeat: int, durations: int = 1) -> None:
        self._inner, self._repeat, self.longest = box, repeat, repeat * durations
        self._timed = TimedBox(box, durations) if durations > 1 else None
        self.box = self._timed.space if self._timed else box  # that the agent acts in

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, self.box.low.size))

    def primitives(self, actions: np.ndarray, k: int) -> np.ndarray:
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


Strides = Choices | Combinations | Repeats


class Executor:
    """A batch that is stepped by decisions, each of which `strides` turns into primitive steps."""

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
        """`bonus` is given the observations before and after a decision, and where episodes end."""
        self._bonus = bonus
        self.batch = batch
        self.n_envs = batch.n_envs
        self._strides = strides
        self._gamma = gamma
        self._discounts = _GOES_ON * gamma  # by decision, for each value of the flags
        self._by_step = discount == "step"
        self._clips = clip_rewards
        self._masked = action_masks
        self._everyone = np.arange(self.n_envs)
        self._one_step = np.ones(self.n_envs, dtype=np.int64)
        self._returns = np.zeros(self.n_envs)
        self._observe()

    def step(self, actions: np.ndarray) -> Transition:
        raw_rewards, flags = self.batch.step(self._everyone, self._strides.primitives(actions, 0))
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
        actions: np.ndarray,
        raw_rewards: np.ndarray,
        rewards: np.ndarray,
        flags: np.ndarray,
        durations: np.ndarray,
    ) -> None:
        """Play each macro on from its second action, adding to the arrays in place."""
        lengths, members = self._strides.lengths(actions), self._everyone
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
