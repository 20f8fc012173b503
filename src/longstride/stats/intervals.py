"""Means over seeds or episodes, with their standard errors and confidence intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95  # the confidence level of intervals


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval. A field is None if there is too little data."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def without_none(values: Iterable[float | None]) -> np.ndarray:
    """Return the values that are not None, as an array of floats."""
    return np.array([value for value in values if value is not None], dtype=float)


class MeanWithError(NamedTuple):
    """A value with its standard error and degrees of freedom."""

    mean: float | None = None
    error: float | None = None
    degrees: float = 0

    def interval(self, level: float = LEVEL) -> Estimate:
        """Return the value with its Student's t confidence interval at the given level."""
        if self.mean is None or self.error is None:
            return Estimate(self.mean)
        margin = float(stdtrit(self.degrees, (1 + level) / 2) * self.error)
        return Estimate(self.mean, self.mean - margin, self.mean + margin)

    def over(self, other: "MeanWithError") -> "MeanWithError":
        """Return this value divided by an independent one, with a first-order standard error."""
        if self.mean is None or not other.mean:
            return MeanWithError()
        ratio = self.mean / other.mean
        if self is other or self.error is None or other.error is None:
            return MeanWithError(ratio)
        error = math.hypot(self.error, ratio * other.error) / abs(other.mean)
        return MeanWithError(ratio, error, min(self.degrees, other.degrees))


def measure_mean(sample: np.ndarray) -> MeanWithError:
    """Return a sample's mean, with its standard error if there are at least two values."""
    if len(sample) < 2:
        return MeanWithError(float(sample[0]) if len(sample) else None)
    scale = np.abs(sample).max() or 1  # Scaling keeps the squares from overflow and underflow.
    error = scale * (sample / scale).std(ddof=1) / math.sqrt(len(sample))
    return MeanWithError(float(sample.mean()), float(error), len(sample) - 1)


def mean_interval(values: Iterable[float | None]) -> Estimate:
    """Return the mean of the values that are not None, with Student's t interval."""
    return measure_mean(without_none(values)).interval()


def curve_interval(curves: Sequence[Sequence[float | None]]) -> list[Estimate]:
    """Return the mean curve over seeds, with an interval at each point."""
    return [mean_interval(points) for points in zip(*curves, strict=True)]
