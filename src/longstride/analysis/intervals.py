"""Means over seeds or episodes, with 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. What the data can't give is None."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None


def present(values: Iterable[float | None]) -> np.ndarray:
    return np.array([value for value in values if value is not None], dtype=float)


def t_margin(standard_error: float, degrees_of_freedom: float) -> float:
    return float(stdtrit(degrees_of_freedom, (1 + LEVEL) / 2) * standard_error)


def mean_interval(values: Iterable[float | None]) -> Estimate:
    """The mean of the values that exist, with Student's t interval."""
    sample = present(values)
    if len(sample) < 2:
        return Estimate(float(sample[0]) if len(sample) else None)
    mean = float(sample.mean())
    margin = t_margin(sample.std(ddof=1) / np.sqrt(len(sample)), len(sample) - 1)
    return Estimate(mean, mean - margin, mean + margin)


def curve_interval(curves: Sequence[Sequence[float | None]]) -> list[Estimate]:
    """The mean curve over seeds, each point with its interval."""
    return [mean_interval(points) for points in zip(*curves, strict=True)]
