"""Read the raw rewards beneath a wrapper that normalises them.

The learner trains on normalised rewards, and scores use the raw ones. Any other wrapper of rewards
is part of the task.
"""

import numbers
import re
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.actions import layers

_VARIANCES = {"var", "variance", "m2"}  # but not "std", which a wrapper that adds noise has
# With any other word in its name, as in `price_variance`, it is the variance of something else.
_OF_REWARDS = {"", "running", "moving", "ema", "reward", "rewards", "rew", "r"}
_OF_RETURNS = {"discounted", "return", "returns", "ret", "g"}
_NOT_OF_REWARDS = {"obs", "observation", "action", "noise"}


class _RewardRecorder(gym.Wrapper):
    """It lies beneath a wrapper that may normalise rewards, and adds up those that go into it.

    A wrapper that only has a variance counts as a normaliser once a step has moved that variance.
    """

    def __init__(self, above: gym.Wrapper) -> None:
        super().__init__(above.env)
        self._is_raw, self._variances = _declares_raw_rewards(above), _variances_of(above)
        self._total = 0.0  # of several steps, where the wrapper skips frames
        self._before: list[Any] | None = None

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._total += float(outcome[1])
        if not self._is_raw and self._before is None:
            self._before = self._read_variances()
        return outcome

    def take(self) -> float | None:
        """Return the rewards since the last call, or None if the wrapper is part of the task."""
        if self._before is not None:
            self._is_raw, self._before = self._read_variances() != self._before, None
        total, self._total = self._total, 0.0
        return total if self._is_raw else None

    def _read_variances(self) -> list[Any]:
        return [np.ravel(getattr(owner, name)).tolist() for owner, name in self._variances]


class Tally:
    """The raw rewards of one environment."""

    def __init__(self, taps: list[_RewardRecorder]) -> None:
        self._taps = taps  # from the inside out

    def take(self, outermost: float) -> float:
        """Return the raw reward of the step for which the outermost wrapper gave this one."""
        raw = outermost
        for tap in reversed(self._taps):
            if (total := tap.take()) is not None:
                raw = total
        return raw


def tally_raw_rewards(env: gym.Env) -> Tally | None:
    """Tap the rewards beneath each wrapper that records returns or may normalise rewards."""
    taps = []
    for layer in reversed(layers(env)):
        if isinstance(layer, gym.Wrapper) and (
            _declares_raw_rewards(layer) or _variances_of(layer)
        ):
            layer.env = tap = _RewardRecorder(layer)
            taps.append(tap)
    return Tally(taps) if taps else None


def _declares_raw_rewards(wrapper: gym.Wrapper) -> bool:
    """Tell whether a wrapper says that it records returns or normalises rewards."""
    names = [kind.__name__.lower() for kind in type(wrapper).__mro__]
    records = not {"recordepisodestatistics", "monitor"}.isdisjoint(names)
    has_moments = not {"return_rms", "ret_rms", "reward_rms"}.isdisjoint(vars(wrapper))
    is_named = any(re.search("normali[sz].*rew|rew.*normali[sz]", name) for name in names)
    return records or has_moments or is_named


def _variances_of(wrapper: gym.Wrapper) -> list[tuple[Any, str]]:
    """List the owner and name of each attribute that may be the running variance of rewards."""
    found: list[tuple[Any, str]] = []
    for name, value in vars(wrapper).items():
        words = set(name.lower().split("_"))
        if _is_number(value):
            if words & _VARIANCES and words <= _VARIANCES | _OF_REWARDS | _OF_RETURNS:
                found.append((wrapper, name))
        elif not isinstance(value, gym.Env) and not words & _NOT_OF_REWARDS:
            parts = getattr(value, "__dict__", {})  # as of a RunningMeanStd
            found += [(value, key) for key in sorted(_VARIANCES) if _is_number(parts.get(key))]
    return found


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.ndim == 0)
