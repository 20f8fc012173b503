"""Test whether a variant beats its baseline, by Welch's t test with Holm's correction.

The gain is the variant's mean score minus the baseline's, and the verdict says whether the gain is
significant. Scores in RL are often far from normal, so the test has guards that make it more
cautious. docs/verdicts.md lists them.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import stdtr, stdtrit

from longstride.stats.intervals import LEVEL, Estimate, MeanWithError, measure_mean, without_none

Verdict = Literal["helps", "hurts", "inconclusive"]

_ROUNDING = 1e-11  # the relative difference below which two scores are equal
_SMALLEST = 1e-100  # the floor on p-values, which must convert back into standard errors


Scores = Sequence[float | None]  # each seed's score; None if it crashed or finished no episode


@dataclasses.dataclass(frozen=True)
class Gain(Estimate):
    """A difference of mean scores, with its interval and its two-sided p-value."""

    metric: str = "final"  # the name of the score that was compared
    p_value: float | None = None
    level: float = LEVEL  # the interval's confidence level, which is higher in a sequential test


def is_tie(first: float, second: float) -> bool:
    """Tell whether two scores are equal up to rounding error.

    Equal returns can differ slightly, because macros sum the rewards in another order.
    """
    return math.isclose(first, second, rel_tol=_ROUNDING)


def all_tie(scores: Scores) -> bool:
    """Tell whether there are at least two scores, and all are equal up to rounding error."""
    known = without_none(scores)
    return len(known) > 1 and is_tie(known.min(), known.max())


def gain(scores: Scores, baseline: Scores, metric: str = "final", level: float = LEVEL) -> Gain:
    """Estimate the mean of `scores` minus the mean of `baseline`, with an interval and a p-value.

    The mean leaves out seeds without a score. The interval and the p-value also allow for those
    seeds having been as bad as the worst score that was seen. `metric` only labels the result.
    """
    observed = _cautious_welch(without_none(scores), without_none(baseline), metric, level)
    if observed.p_value is None or None not in (*scores, *baseline):
        return observed
    worst = without_none([*scores, *baseline]).min()
    first, second = ([worst if s is None else s for s in side] for side in (scores, baseline))
    worst_case = _cautious_welch(np.array(first), np.array(second), metric, level)
    ends = without_none([observed.low, observed.high, worst_case.low, worst_case.high])
    agree = np.sign(observed.mean or 0) == np.sign(worst_case.mean or 0)
    p_value = max(without_none([observed.p_value, worst_case.p_value])) if agree else 1.0
    return Gain(observed.mean, float(ends.min()), float(ends.max()), metric, float(p_value), level)


def difference(
    first: MeanWithError, second: MeanWithError, metric: str, level: float = LEVEL
) -> Gain:
    """Return `first` minus `second`, with the interval and p-value of Welch's t test.

    The two means must be independent. Unlike `gain`, this applies no guards for small samples.
    """
    if first.mean is None or second.mean is None:
        return Gain(metric=metric, level=level)
    mean = 0.0 if is_tie(first.mean, second.mean) else first.mean - second.mean
    if first.error is None or second.error is None:
        return Gain(mean, metric=metric, level=level)
    if not (error := math.hypot(first.error, second.error)):
        return Gain(mean, mean, mean, metric, 0.0 if mean else 1.0, level)
    degrees = 1 / (
        (first.error / error) ** 4 / first.degrees + (second.error / error) ** 4 / second.degrees
    )
    ends = MeanWithError(mean, error, degrees).interval(level)
    return Gain(mean, ends.low, ends.high, metric, _two_sided(mean, error, degrees), level)


def least_p_value(n: int, m: int) -> float:
    """Return the smallest p-value that samples of `n` and `m` scores can support.

    Suppose that every run either solves its task or fails, with the same chance in both samples.
    This is the highest probability that luck alone puts all of one sample above all of the other.
    """
    return max(2 * (n / (n + m)) ** n * (m / (n + m)) ** m, _SMALLEST)


def _cautious_welch(first: np.ndarray, second: np.ndarray, metric: str, level: float) -> Gain:
    """Run Welch's test, but keep its p-value at or above Student's and `least_p_value`.

    The interval is widened to match if that changes the verdict, or if neither sample varies.
    """
    a, b = measure_mean(first), measure_mean(second)
    welch = difference(a, b, metric, level)
    if not welch.mean or welch.p_value is None:
        return welch
    assert a.error is not None and b.error is not None
    n, m = len(first), len(second)
    degrees = n + m - 2
    pooled = math.hypot(a.error * math.sqrt(n * (n - 1)), b.error * math.sqrt(m * (m - 1)))
    student = _two_sided(welch.mean, pooled * math.sqrt((1 / n + 1 / m) / degrees), degrees)
    p_value = max(welch.p_value, student, least_p_value(n, m))
    guarded = dataclasses.replace(welch, p_value=p_value)
    if verdict(guarded) == verdict(welch) and not (all_tie(list(first)) and all_tie(list(second))):
        return guarded
    # Build the interval from the standard error that would have given this p-value.
    error = abs(welch.mean / stdtrit(degrees, p_value / 2))
    ends = MeanWithError(welch.mean, error, degrees).interval(level)
    return dataclasses.replace(guarded, low=ends.low, high=ends.high)


def _two_sided(mean: float, error: float, degrees: float) -> float:
    """Return the two-sided p-value of a t test, given a difference and its standard error."""
    return float(2 * stdtr(degrees, -abs(mean) / error)) if error else 0.0


def verdict(gain: Gain) -> Verdict:
    """Return `helps` or `hurts` if the gain's interval excludes zero, or else `inconclusive`."""
    if gain.mean is None or gain.p_value is None or gain.p_value >= 1 - gain.level:
        return "inconclusive"
    return "helps" if gain.mean > 0 else "hurts"


def holm_verdicts(gains: Sequence[Gain]) -> list[Verdict]:
    """Return each gain's verdict after Holm's correction for multiple comparisons.

    The chance that any of the verdicts is a false `helps` or `hurts` is then at most 5%.
    """
    p_values = [1.0 if each.p_value is None else each.p_value for each in gains]
    adjusted, highest = {}, 0.0
    for rank, i in enumerate(np.argsort(p_values).tolist()):
        adjusted[i] = highest = max(highest, p_values[i] * (len(gains) - rank))
    return [verdict(dataclasses.replace(each, p_value=adjusted[i])) for i, each in enumerate(gains)]
