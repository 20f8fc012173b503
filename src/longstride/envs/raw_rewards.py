"""Recover an environment's raw rewards from beneath the user's wrappers that normalise them.

The learner trains on normalised rewards, and scores use the raw ones. A recorder of returns, such
as RecordEpisodeStatistics, also marks the rewards that go into it as the raw ones. Any other
wrapper that changes rewards is part of the task, and counts in scores.
"""

import numbers
import re
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.actions import layers

# These words name a variance. "std" is left out, since a wrapper that adds noise has one too.
_VARIANCES = {"var", "variance", "m2"}
# The name of a variance of rewards may also have the words of the next two sets. With any other
# word in its name, as in `price_variance`, an attribute is the variance of something else.
_OF_REWARDS = {"", "running", "moving", "ema", "reward", "rewards", "rew", "r"}
_OF_RETURNS = {"discounted", "return", "returns", "ret", "g"}
_NOT_OF_REWARDS = {"obs", "observation", "action", "noise"}


class _RewardRecorder(gym.Wrapper):
    """A wrapper that sums the rewards going into a suspected normaliser, the wrapper `above` it.

    A wrapper that is suspected only because it has a variance attribute counts as a normaliser once
    a step has changed that variance.
    """

    def __init__(self, above: gym.Wrapper) -> None:
        super().__init__(above.env)
        self._is_raw, self._variances = _declares_raw_rewards(above), _variances_of(above)
        self._total = 0.0  # a sum, since the wrapper above may take several steps at once
        self._variances_before: list[Any] | None = None  # read before that wrapper updates them

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._total += float(outcome[1])
        if not self._is_raw and self._variances_before is None:
            self._variances_before = self._read_variances()
        return outcome

    def take(self) -> float | None:
        """Return the sum of the rewards since the last call, and start a new sum.

        Return None if the wrapper above has not shown itself to be a normaliser or a recorder of
        returns.
        """
        if self._variances_before is not None:
            self._is_raw = self._read_variances() != self._variances_before
            self._variances_before = None
        total, self._total = self._total, 0.0
        return total if self._is_raw else None

    def _read_variances(self) -> list[Any]:
        return [np.ravel(getattr(owner, name)).tolist() for owner, name in self._variances]


class RawRewardReader:
    """A reader of one environment's rewards as they were before any wrapper normalised them."""

    def __init__(self, recorders: list[_RewardRecorder]) -> None:
        self._recorders = recorders  # ordered from the innermost to the outermost

    def take(self, outermost: float) -> float:
        """Return the raw reward of the latest step, given the reward from the outermost wrapper.

        Call this once after every step. With several normalisers, the raw reward is the one that
        went into the innermost.
        """
        raw = outermost
        for recorder in reversed(self._recorders):
            if (total := recorder.take()) is not None:
                raw = total
        return raw


def raw_reward_reader(env: gym.Env) -> RawRewardReader | None:
    """Insert a recorder beneath each wrapper that may normalise rewards or that records returns.

    This changes `env` in place. Return a reader of the raw rewards, or None if there is no such
    wrapper.
    """
    recorders = []
    for layer in reversed(layers(env)):
        if isinstance(layer, gym.Wrapper) and (
            _declares_raw_rewards(layer) or _variances_of(layer)
        ):
            layer.env = recorder = _RewardRecorder(layer)
            recorders.append(recorder)
    return RawRewardReader(recorders) if recorders else None


def _declares_raw_rewards(wrapper: gym.Wrapper) -> bool:
    """Tell whether a wrapper's class or attributes show that it normalises or records rewards."""
    names = [kind.__name__.lower() for kind in type(wrapper).__mro__]
    records = not {"recordepisodestatistics", "monitor"}.isdisjoint(names)
    has_moments = not {"return_rms", "ret_rms", "reward_rms"}.isdisjoint(vars(wrapper))
    is_named = any(re.search("normali[sz].*rew|rew.*normali[sz]", name) for name in names)
    return records or has_moments or is_named


def _variances_of(wrapper: gym.Wrapper) -> list[tuple[Any, str]]:
    """List the owner and name of each attribute that may be the running variance of rewards."""
    variances: list[tuple[Any, str]] = []
    for name, value in vars(wrapper).items():
        words = set(name.lower().split("_"))
        if _is_number(value):
            if words & _VARIANCES and words <= _VARIANCES | _OF_REWARDS | _OF_RETURNS:
                variances.append((wrapper, name))
        elif not isinstance(value, gym.Env) and not words & _NOT_OF_REWARDS:
            fields = getattr(value, "__dict__", {})  # The value may be a RunningMeanStd.
            variances += [(value, key) for key in sorted(_VARIANCES) if _is_number(fields.get(key))]
    return variances


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.ndim == 0)
