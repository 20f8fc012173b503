"""Normalise observations and rewards by running statistics, as VecNormalize does.

    observation = clip((observation - mean) / sqrt(variance), -10, 10)
    reward      = clip(reward / sqrt(variance of the discounted return), -10, 10)

Unlike VecNormalize's, the statistics have no prior and next to no epsilon, since either would make
the result depend on the data's unit. Outliers are also winsorised: in the statistics, they count as
if they lay at a limited distance from the mean.

Only training updates the statistics. The learner trains on normalised rewards, and scores use the
raw ones. This module also converts one-hot observations to a sparse form and back.
"""

import math
from collections.abc import Iterator

import numpy as np

from longstride.agents.compiled import compiled
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig

CLIP = 10.0
EPSILON = 1e-30  # This only keeps a constant feature from being divided by 0.
# A reward counts in the statistics as at most this many standard deviations of the return. A rare
# prize is part of the task, so the limit is wide.
_FARTHEST_REWARD = 100.0
# The size of the first sample, in observations and in steps of every environment. The larger of the
# two applies.
_FIRST_OBSERVATIONS, _FIRST_STEPS = 1024, 64
_EARLIER_EPSILON = 1e-8  # the epsilon of saved agents whose arrays are named `var`


class Normalizer:
    """The running statistics that turn observations and rewards into what a network trains on.

    Observations are standardised only with the setting `normalize`, and rewards are scaled only
    with `normalize_reward`.
    """

    def __init__(self, config: RunConfig[NetworkSettings]) -> None:
        settings, self._shape = config.settings, config.layout.shape
        self._observation_moments = (
            _new_moments(math.prod(self._shape)) if settings.normalize else None
        )
        self._return_moments = _new_moments(1) if settings.normalize_reward else None
        self._running_returns = np.zeros(settings.n_envs)
        self._n_nonzero, self._history = config.n_nonzero, config.history
        self._is_binary = config.layout.is_binary
        self._flattens = config.layout.is_image and not config.uses_torch
        self._first_sample: list[np.ndarray] | None = []
        self._first_steps = max(_FIRST_STEPS, _FIRST_OBSERVATIONS // settings.n_envs)

    def count_observations(self, observations: np.ndarray) -> None:
        """Update the observations' statistics with one observation from each environment.

        An outlier among the very first observations has nothing to be compared with. So the
        statistics are computed afresh once, from a first sample that is large enough to show its
        outliers.
        """
        if self._observation_moments is None:
            return
        if self._history is not None:
            observations = self._history.without_padding(observations)
        rows = observations.reshape(len(observations), -1)
        _update_moments(self._observation_moments, rows, CLIP)
        if self._first_sample is not None:
            self._first_sample.append(rows)
            if len(self._first_sample) == self._first_steps:
                sample, self._first_sample = _winsorized(np.concatenate(self._first_sample)), None
                self._observation_moments[:2] = sample.mean(axis=0), sample.var(axis=0)

    def count_rewards(
        self, rewards: np.ndarray, discounts: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Update the returns' statistics with steps [time, env], and return the scaled rewards.

        Each step's rewards are scaled by the statistics up to and including that step.
        """
        if self._return_moments is None:
            return rewards
        return _count_rewards(self._return_moments, self._running_returns, rewards, discounts, ends)

    def packed(self, observations: np.ndarray) -> np.ndarray:
        """Return observations in the compact form that a replay buffer stores.

        Binary observations become int8, one-hot codes become sparse rows, and others are unchanged.
        """
        if self._is_binary:
            return observations.astype(np.int8)
        return to_sparse(observations, self._n_nonzero) if self._n_nonzero else observations

    def standardized(self, packed: np.ndarray) -> np.ndarray:
        """Turn packed observations into a network's inputs, standardised if `normalize` is set.

        Observations in float64 are rounded to float32 only here, after the mean is subtracted, so
        that a large offset doesn't cost precision.
        """
        shape = (len(packed), -1) if self._flattens else packed.shape
        if self._observation_moments is not None:
            return _standardized(
                self._observation_moments, packed.reshape(len(packed), -1)
            ).reshape(shape)
        if packed.dtype != np.uint8:
            return packed.astype(np.float32, copy=False).reshape(shape)
        # Pixels reach torch as bytes, which it scales itself.
        return packed.reshape(shape) / np.float32(255) if self._flattens else packed

    def inputs(self, observations: np.ndarray) -> np.ndarray:
        """Turn the environment's observations into a network's inputs."""
        return self.standardized(self.packed(observations))

    def rewards(self, raw: np.ndarray) -> np.ndarray:
        """Scale and clip rewards by the present statistics, if `normalize_reward` is set."""
        return (
            raw if self._return_moments is None else (raw / self._reward_unit()).clip(-CLIP, CLIP)
        )

    def raw_values(self, values: np.ndarray) -> np.ndarray:
        """Convert a network's value estimates from normalised rewards back to the rewards' unit.

        Explorers need this because they compare values with the rewards that arrive.
        """
        return values if self._return_moments is None else values * self._reward_unit()

    def state(self) -> Arrays:
        return {name: view.copy() for name, view in self._views()}

    def load(self, arrays: Arrays) -> None:
        for name, view in self._views():
            if name.endswith(".variance") and name not in arrays:
                view[...] = arrays[name.replace(".variance", ".var")] + _EARLIER_EPSILON
            else:
                view[...] = arrays[name]
        if self._observation_moments is not None and self._observation_moments[2, 0] > 0:
            self._first_sample = None

    def _reward_unit(self) -> float:
        """Return the standard deviation of the discounted return, which rewards are divided by."""
        assert self._return_moments is not None
        return math.sqrt(self._return_moments[1, 0] + EPSILON)

    def _views(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each statistic's name in a saved agent, with a writable view of its values."""
        both = (
            ("seen", self._observation_moments, self._shape),
            ("returns", self._return_moments, ()),
        )
        for name, moments, shape in both:
            if moments is not None:
                yield f"normalizer.{name}.mean", moments[0].reshape(shape)
                yield f"normalizer.{name}.variance", moments[1].reshape(shape)
                yield f"normalizer.{name}.count", moments[2, :1].reshape(())


def _new_moments(size: int) -> np.ndarray:
    """Return the initial statistics of `size` features, as an array [3, size].

    Row 0 has the means, row 1 has the variances, and the first entry of row 2 is the count.
    """
    return np.array([[0.0], [1.0], [0.0]]).repeat(size, axis=1)


def _winsorized(sample: np.ndarray) -> np.ndarray:
    """Return a sample with each column's outliers moved to the nearer end of its middle 90%.

    An outlier lies outside that range by over 10 times the range's width. A column that is mostly
    constant, such as a rare flag, has no width to judge by, and is left as it is.
    """
    sample = sample.astype(float)
    low, high = np.quantile(sample, [0.05, 0.95], axis=0)
    nearest = sample.clip(low, high)
    is_outlier = (high > low) & (np.abs(sample - nearest) > CLIP * (high - low))
    return np.where(is_outlier, nearest, sample)


@compiled
def _update_moments(moments: np.ndarray, rows: np.ndarray, farthest: float) -> None:
    """Update the running means and variances in place with each row, by Welford's method.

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
    """Return rewards [time, env] divided by the running standard deviation of the return.

    This updates `returns`, each environment's discounted return so far, and their `moments`.
    """
    scaled = np.empty(rewards.shape)
    for t in range(len(rewards)):
        largest = np.inf
        if moments[2, 0] > 0 and moments[1, 0] > EPSILON:
            largest = abs(moments[0, 0]) + _FARTHEST_REWARD * math.sqrt(moments[1, 0])
        for i in range(len(returns)):
            returns[i] += _clipped(rewards[t, i], largest)
        _update_moments(moments, returns.reshape(-1, 1), np.inf)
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
    return limit if x > limit else -limit if x < -limit else x  # A NaN passes through.


@compiled
def to_sparse(rows: np.ndarray, count: int) -> np.ndarray:
    """Convert dense rows to sparse rows, which list `count` indices and then `count` values.

    The indices are those of a row's non-zero features. A row with fewer than `count` is padded with
    zeros, and one with more raises ValueError.
    """
    sparse = np.zeros((len(rows), 2 * count), np.float32)
    for i in range(len(rows)):
        k = 0
        for j in range(rows.shape[1]):
            if rows[i, j] != 0:
                if k == count:
                    raise ValueError("An observation has more entries than its space allows.")
                sparse[i, k], sparse[i, count + k] = j, rows[i, j]
                k += 1
    return sparse


def to_dense(sparse: np.ndarray, width: int) -> np.ndarray:
    """Convert the sparse rows that `to_sparse` makes back to dense rows of `width` features."""
    indices, values = np.split(sparse, 2, axis=1)
    rows = np.zeros((len(sparse), width), np.float32)
    np.add.at(rows, (np.arange(len(sparse))[:, None], indices.astype(int)), values)
    return rows
