"""Triggers say when to enter explore mode. Every array has an entry for each environment.

`fire` says which environments enter at this step. A trigger that needs feedback has `observe` too.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longstride.errors import InputError
from longstride.exploration.homeostasis import Homeostasis


class Moment(NamedTuple):
    rates: np.ndarray  # how often the explorer would like to switch
    is_free: np.ndarray  # not in explore mode; a trigger that fires elsewhere is ignored
    episode_steps: np.ndarray  # decisions so far
    values: np.ndarray | None  # of the current observations


class Never:
    def __init__(self, n_envs: int, rng: np.random.Generator) -> None:
        self._never = np.zeros(n_envs, dtype=bool)

    def fire(self, moment: Moment) -> np.ndarray:
        return self._never


class ByProbability:
    def __init__(self, n_envs: int, rng: np.random.Generator) -> None:
        self._rng = rng

    def fire(self, moment: Moment) -> np.ndarray:
        return self._rng.random(len(moment.rates)) < moment.rates


class AtEpisodeStart(ByProbability):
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
        counts = moment.is_free & (moment.episode_steps >= self._k)  # never across episodes
        chances = self._homeostasis.chances(self.signal(self._values), moment.rates, counts)
        return self._rng.random(len(chances)) < chances

    def observe(self, rewards: np.ndarray, dones: np.ndarray, discounts: np.ndarray) -> None:
        self._steps.append((self._values, np.array(rewards), np.array(discounts)))

    def signal(self, values: np.ndarray) -> np.ndarray:
        promised = delivered = values
        for promised, rewards, discounts in reversed(self._steps):  # noqa: B007
            delivered = rewards + discounts * delivered
        return np.abs(promised - delivered)


class TriggerKind(NamedTuple):
    make: Callable[..., Any]  # from n_envs, a generator and the settings that it takes
    settings: tuple[str, ...] = ()
    is_blind: bool = False  # it fires at its rate, whatever the agent sees
    per_episode: bool = False  # it fires only at an episode's start


TRIGGERS = {
    "probability": TriggerKind(ByProbability, is_blind=True),
    "counter": TriggerKind(ByCounter, is_blind=True),
    "episode": TriggerKind(AtEpisodeStart, is_blind=True, per_episode=True),
    "value-promise": TriggerKind(ValuePromise, settings=("k",)),
    "never": TriggerKind(Never),
}
