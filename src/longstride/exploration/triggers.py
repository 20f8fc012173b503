"""Triggers, which decide when an environment enters explore mode.

A trigger's `fire` returns a boolean for each environment, which is true to start an explore period
at this step. A trigger that needs the rewards also has `observe`. Every array has an entry for each
environment.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longstride.errors import InputError
from longstride.exploration.homeostasis import Homeostasis


class Moment(NamedTuple):
    """What a trigger is told about each environment at one step."""

    rates: np.ndarray  # the target probability of entering explore mode at a step
    is_free: np.ndarray  # true in exploit mode. Where it is false, firing has no effect.
    episode_steps: np.ndarray  # the decisions made so far in the episode
    values: np.ndarray | None  # the value estimates of the current observations


class Never:
    """A trigger that never fires."""

    def __init__(self, n_envs: int, rng: np.random.Generator) -> None:
        self._never = np.zeros(n_envs, dtype=bool)

    def fire(self, moment: Moment) -> np.ndarray:
        return self._never


class ByProbability:
    """A trigger that fires at random, with the rate as its probability at each step."""

    def __init__(self, n_envs: int, rng: np.random.Generator) -> None:
        self._rng = rng

    def fire(self, moment: Moment) -> np.ndarray:
        return self._rng.random(len(moment.rates)) < moment.rates


class AtEpisodeStart(ByProbability):
    """A trigger that can fire only at an episode's first step, with the rate as its probability."""

    def fire(self, moment: Moment) -> np.ndarray:
        return super().fire(moment) & (moment.episode_steps == 0)


class ByCounter:
    """A trigger that fires every 1 / rate exploit steps, counted from the episode's start."""

    def __init__(self, n_envs: int, rng: np.random.Generator) -> None:
        self._credit = np.zeros(n_envs)

    def fire(self, moment: Moment) -> np.ndarray:
        self._credit = self._credit * (moment.episode_steps > 0) + moment.rates * moment.is_free
        fires = self._credit >= 1 - 1e-9
        self._credit -= fires
        return fires


class ValuePromise:
    """A trigger that fires more often when the k-step TD error is large (Pislar et al. 2022).

    signal = | V(s[t-k]) - sum over i < k of gamma^i r[t-k+i+1] - gamma^k V(s[t]) |
    """

    def __init__(self, n_envs: int, rng: np.random.Generator, k: int = 5) -> None:
        self._rng = rng
        self._k = k
        self._homeostasis = Homeostasis(n_envs)
        self._values = np.zeros(n_envs)
        self._steps: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=k)

    def fire(self, moment: Moment) -> np.ndarray:
        if moment.values is None:
            raise InputError("An informed explorer needs values: call select(actions, values).")
        self._values = np.array(moment.values, dtype=float)
        # The k steps share an episode.
        is_active = moment.is_free & (moment.episode_steps >= self._k)
        chances = self._homeostasis.chances(self.signal(self._values), moment.rates, is_active)
        return self._rng.random(len(chances)) < chances

    def observe(self, rewards: np.ndarray, dones: np.ndarray, discounts: np.ndarray) -> None:
        self._steps.append((self._values, np.array(rewards), np.array(discounts)))

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Return the absolute k-step TD error that ends at observations with these `values`.

        It compares the value that was promised k steps ago with the discounted rewards since then,
        plus the discounted present value.
        """
        promised = delivered = values
        for promised, rewards, discounts in reversed(self._steps):  # noqa: B007
            delivered = rewards + discounts * delivered
        return np.abs(promised - delivered)


class TriggerKind(NamedTuple):
    """A trigger's constructor, with the facts that an explorer needs to know about the trigger."""

    make: Callable[..., Any]  # It is called with n_envs, a generator and the values of `settings`.
    settings: tuple[str, ...] = ()  # the names of the explorer's settings that it takes
    is_blind: bool = False  # It fires at its rate, whatever the agent sees.
    per_episode: bool = False  # It fires only at an episode's start.


TRIGGERS = {
    "probability": TriggerKind(ByProbability, is_blind=True),
    "counter": TriggerKind(ByCounter, is_blind=True),
    "episode": TriggerKind(AtEpisodeStart, is_blind=True, per_episode=True),
    "value-promise": TriggerKind(ValuePromise, settings=("k",)),
    "never": TriggerKind(Never),
}
