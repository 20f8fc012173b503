"""Make a network's inputs and rewards, with running statistics as in VecNormalize.

    observation = clip((observation - mean) / sqrt(variance + 1e-8), -10, 10)
    reward      = clip(reward / sqrt(variance of the discounted return + 1e-8), -10, 10)

Only training moves the statistics. Scores come from the raw rewards, which don't pass through here.
"""

import math
from collections.abc import Iterator

import numpy as np

from longstride.agents.compiled import compiled
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, Training

_CLIP, _EPSILON = 10.0, 1e-8


class Normalizer:
    """A normaliser of observations and rewards, each only if the settings ask for it."""

    def __init__(self, training: Training[NetworkSettings]) -> None:
        settings, self._shape = training.settings, training.layout.shape
        self._seen = _new_moments(math.prod(self._shape)) if settings.normalize else None
        self._returns = _new_moments(1) if settings.normalize_reward else None
        self._running_returns = np.zeros(settings.n_envs)
        self._n_marks = training.n_marks

    def count_observations(self, observations: np.ndarray) -> None:
        if self._seen is not None:
            _count(self._seen, observations.reshape(len(observations), -1))

    def count_rewards(
        self, rewards: np.ndarray, discounts: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Take in steps [time, env], and return each one's rewards by the statistics until then."""
        if self._returns is None:
            return rewards
        return _count_rewards(self._returns, self._running_returns, rewards, discounts, ends)

    def packed(self, observations: np.ndarray) -> np.ndarray:
        """Return one-hot observations as the marks that a sparse first layer takes."""
        return _marks(observations, self._n_marks) if self._n_marks else observations

    def standardized(self, packed: np.ndarray) -> np.ndarray:
        if self._seen is None:
            return packed
        return _standardized(self._seen, packed.reshape(len(packed), -1)).reshape(packed.shape)

    def inputs(self, observations: np.ndarray) -> np.ndarray:
        return self.standardized(self.packed(observations))

    def rewards(self, raw: np.ndarray) -> np.ndarray:
        return raw if self._returns is None else (raw / self._reward_unit()).clip(-_CLIP, _CLIP)

    def raw_values(self, values: np.ndarray) -> np.ndarray:
        """Convert learnt values to the raw rewards' unit, in which explorers compare the two."""
        return values if self._returns is None else values * self._reward_unit()

    def state(self) -> Arrays:
        return {name: view.copy() for name, view in self._views()}

    def load(self, arrays: Arrays) -> None:
        for name, view in self._views():
            view[...] = arrays[name]

    def _reward_unit(self) -> float:
        assert self._returns is not None
        return math.sqrt(self._returns[1, 0] + _EPSILON)

    def _views(self) -> Iterator[tuple[str, np.ndarray]]:
        both = ("seen", self._seen, self._shape), ("returns", self._returns, ())
        for name, moments, shape in both:
            if moments is not None:
                yield f"normalizer.{name}.mean", moments[0].reshape(shape)
                yield f"normalizer.{name}.var", moments[1].reshape(shape)
                yield f"normalizer.{name}.count", moments[2, :1].reshape(())


def _new_moments(size: int) -> np.ndarray:
    """Return a row of means, one of variances, and one that starts with the count."""
    return np.array([[0.0], [1.0], [1e-4]]).repeat(size, axis=1)


@compiled
def _count(moments: np.ndarray, rows: np.ndarray) -> None:
    """Add each row to the moments, by Welford's method."""
    for i in range(len(rows)):
        moments[2, 0] += 1
        weight = 1 / moments[2, 0]
        for j in range(rows.shape[1]):
            change = rows[i, j] - moments[0, j]
            moments[0, j] += weight * change
            moments[1, j] = (1 - weight) * (moments[1, j] + weight * change * change)


@compiled
def _count_rewards(
    moments: np.ndarray,
    returns: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    scaled = np.empty(rewards.shape)
    for t in range(len(rewards)):
        for i in range(len(returns)):
            returns[i] += rewards[t, i]
        _count(moments, returns.reshape(-1, 1))
        for i in range(len(returns)):
            scaled[t, i] = _clipped(rewards[t, i] / math.sqrt(moments[1, 0] + _EPSILON))
            returns[i] = 0.0 if ends[t, i] else discounts[t, i] * returns[i]
    return scaled


@compiled
def _standardized(moments: np.ndarray, rows: np.ndarray) -> np.ndarray:
    standard = np.empty(rows.shape, np.float32)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            deviation = math.sqrt(moments[1, j] + _EPSILON)
            standard[i, j] = _clipped((rows[i, j] - moments[0, j]) / deviation)
    return standard


@compiled
def _clipped(x: float) -> float:
    return _CLIP if x > _CLIP else -_CLIP if x < -_CLIP else x  # which lets a NaN through


@compiled
def _marks(rows: np.ndarray, count: int) -> np.ndarray:
    """List the places of each row that aren't 0, and then their values. The rest is padding."""
    marks = np.zeros((len(rows), 2 * count), np.float32)
    for i in range(len(rows)):
        k = 0
        for j in range(rows.shape[1]):
            if rows[i, j] != 0:
                if k == count:
                    raise ValueError("An observation has more entries than its space allows.")
                marks[i, k], marks[i, count + k] = j, rows[i, j]
                k += 1
    return marks
