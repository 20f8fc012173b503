"""Make a network's inputs and rewards, with running statistics as in VecNormalize.

    observation = clip((observation - mean) / sqrt(variance), -10, 10)
    reward      = clip(reward / sqrt(variance of the discounted return), -10, 10)

Unlike VecNormalize's, the statistics have no prior and next to no epsilon, since either would have
a unit. Outliers are also winsorised: they count as if they lay only so far from the mean.

Only training moves the statistics. Scores come from the raw rewards, which don't pass through here.
"""

import math
from collections.abc import Iterator

import numpy as np

from longstride.agents.compiled import compiled
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig

CLIP = 10.0
EPSILON = 1e-30  # It only keeps a constant feature from being divided by 0.
_FARTHEST_REWARD = 100.0  # standard deviations. A rare prize is part of the task, so this is wide.
_FIRST_OBSERVATIONS, _FIRST_STEPS = 1024, 64  # The first sample has at least this many of each.
_EARLIER_EPSILON = 1e-8  # of agents that were saved with a `var`, and not a `variance`


class Normalizer:
    """A normaliser of observations and rewards, each only if the settings ask for it."""

    def __init__(self, config: RunConfig[NetworkSettings]) -> None:
        settings, self._shape = config.settings, config.layout.shape
        self._seen = _new_moments(math.prod(self._shape)) if settings.normalize else None
        self._returns = _new_moments(1) if settings.normalize_reward else None
        self._running_returns = np.zeros(settings.n_envs)
        self._n_nonzero, self._history = config.n_nonzero, config.history
        self._is_binary = config.layout.is_binary
        self._flattens = config.layout.is_image and not config.uses_torch
        self._first_sample: list[np.ndarray] | None = []
        self._first_steps = max(_FIRST_STEPS, _FIRST_OBSERVATIONS // settings.n_envs)

    def count_observations(self, observations: np.ndarray) -> None:
        """Take in an observation of each environment.

        An outlier among the very first has nothing to be compared with. So the statistics start
        again once, from a first sample that is large enough to show its outliers.
        """
        if self._seen is None:
            return
        if self._history is not None:
            observations = self._history.without_padding(observations)
        rows = observations.reshape(len(observations), -1)
        _count(self._seen, rows, CLIP)
        if self._first_sample is not None:
            self._first_sample.append(rows)
            if len(self._first_sample) == self._first_steps:
                sample, self._first_sample = _winsorized(np.concatenate(self._first_sample)), None
                self._seen[:2] = sample.mean(axis=0), sample.var(axis=0)

    def count_rewards(
        self, rewards: np.ndarray, discounts: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Take in steps [time, env], and return each one's rewards by the statistics until then."""
        if self._returns is None:
            return rewards
        return _count_rewards(self._returns, self._running_returns, rewards, discounts, ends)

    def packed(self, observations: np.ndarray) -> np.ndarray:
        """Return observations in a compact form: booleans as bytes, and one-hot codes as marks."""
        if self._is_binary:
            return observations.astype(np.int8)
        return to_sparse(observations, self._n_nonzero) if self._n_nonzero else observations

    def standardized(self, packed: np.ndarray) -> np.ndarray:
        """Return a network's inputs. Only here is float64 rounded, once its offset is gone."""
        shape = (len(packed), -1) if self._flattens else packed.shape
        if self._seen is not None:
            return _standardized(self._seen, packed.reshape(len(packed), -1)).reshape(shape)
        if packed.dtype != np.uint8:
            return packed.astype(np.float32, copy=False).reshape(shape)
        # Pixels reach torch as bytes, which it scales itself.
        return packed.reshape(shape) / np.float32(255) if self._flattens else packed

    def inputs(self, observations: np.ndarray) -> np.ndarray:
        return self.standardized(self.packed(observations))

    def rewards(self, raw: np.ndarray) -> np.ndarray:
        return raw if self._returns is None else (raw / self._reward_unit()).clip(-CLIP, CLIP)

    def raw_values(self, values: np.ndarray) -> np.ndarray:
        """Convert learnt values to the raw rewards' unit, in which explorers compare the two."""
        return values if self._returns is None else values * self._reward_unit()

    def state(self) -> Arrays:
        return {name: view.copy() for name, view in self._views()}

    def load(self, arrays: Arrays) -> None:
        for name, view in self._views():
            if name.endswith(".variance") and name not in arrays:
                view[...] = arrays[name.replace(".variance", ".var")] + _EARLIER_EPSILON
            else:
                view[...] = arrays[name]
        if self._seen is not None and self._seen[2, 0] > 0:
            self._first_sample = None

    def _reward_unit(self) -> float:
        assert self._returns is not None
        return math.sqrt(self._returns[1, 0] + EPSILON)

    def _views(self) -> Iterator[tuple[str, np.ndarray]]:
        both = ("seen", self._seen, self._shape), ("returns", self._returns, ())
        for name, moments, shape in both:
            if moments is not None:
                yield f"normalizer.{name}.mean", moments[0].reshape(shape)
                yield f"normalizer.{name}.variance", moments[1].reshape(shape)
                yield f"normalizer.{name}.count", moments[2, :1].reshape(())


def _new_moments(size: int) -> np.ndarray:
    """Return a row of means, one of variances, and one that starts with the count."""
    return np.array([[0.0], [1.0], [0.0]]).repeat(size, axis=1)


def _winsorized(sample: np.ndarray) -> np.ndarray:
    """Move each column's outliers to the nearer end of its middle 90%.

    An outlier lies outside that range by over 10 times its width. A column that is mostly constant,
    such as a rare flag, has no width to judge by, and is left as it is.
    """
    sample = sample.astype(float)
    low, high = np.quantile(sample, [0.05, 0.95], axis=0)
    nearest = sample.clip(low, high)
    is_outlier = (high > low) & (np.abs(sample - nearest) > CLIP * (high - low))
    return np.where(is_outlier, nearest, sample)


@compiled
def _count(moments: np.ndarray, rows: np.ndarray, farthest: float) -> None:
    """Add each row to the moments, by Welford's method.

    A value counts as at most `farthest` standard deviations from the mean, unless its feature has
    been constant so far.
    """
    limits = np.full(rows.shape[1], np.inf)
    for j in range(len(limits)):
        if moments[2, 0] > 0 and moments[1, j] > EPSILON:
            limits[j] = farthest * math.sqrt(moments[1, j])
    for i in range(len(rows)):
        moments[2, 0] += 1
        weight = 1 / moments[2, 0]
        for j in range(rows.shape[1]):
            change = _clipped(rows[i, j] - moments[0, j], limits[j])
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
        largest = np.inf
        if moments[2, 0] > 0 and moments[1, 0] > EPSILON:
            largest = abs(moments[0, 0]) + _FARTHEST_REWARD * math.sqrt(moments[1, 0])
        for i in range(len(returns)):
            returns[i] += _clipped(rewards[t, i], largest)
        _count(moments, returns.reshape(-1, 1), np.inf)
        for i in range(len(returns)):
            scaled[t, i] = _clipped(rewards[t, i] / math.sqrt(moments[1, 0] + EPSILON), CLIP)
            returns[i] = 0.0 if ends[t, i] else discounts[t, i] * returns[i]
    return scaled


@compiled
def _standardized(moments: np.ndarray, rows: np.ndarray) -> np.ndarray:
    standard = np.empty(rows.shape, np.float32)
    means, scales = moments[0], np.empty(rows.shape[1])
    for j in range(len(scales)):
        scales[j] = 1 / math.sqrt(moments[1, j] + EPSILON)
    for i in range(len(rows)):
        for j in range(len(scales)):
            standard[i, j] = _clipped((rows[i, j] - means[j]) * scales[j], CLIP)
    return standard


@compiled
def _clipped(x: float, limit: float) -> float:
    return limit if x > limit else -limit if x < -limit else x  # which lets a NaN through


@compiled
def to_sparse(rows: np.ndarray, count: int) -> np.ndarray:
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


def to_dense(marks: np.ndarray, width: int) -> np.ndarray:
    """Return the whole rows that `to_sparse` made these marks from."""
    places, values = np.split(marks, 2, axis=1)
    rows = np.zeros((len(marks), width), np.float32)
    np.add.at(rows, (np.arange(len(marks))[:, None], places.astype(int)), values)
    return rows
