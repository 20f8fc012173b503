"""Whether one variant beats another: Welch's t test, and Holm's correction for several."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from scipy.special import stdtr

from longstride.analysis.intervals import LEVEL, Estimate, Measure, measure_mean, present

Verdict = Literal["helps", "hurts", "inconclusive"]

_ROUNDING = 1e-11


@dataclasses.dataclass(frozen=True)
class Gain(Estimate):
    """A difference of mean scores, with Welch's 95% interval and two-sided p-value."""

    metric: str = "final"
    p_value: float | None = None


def is_tie(first: float, second: float) -> bool:
    """Equal but for rounding, which is no finding: macros sum rewards in another order."""
    return math.isclose(first, second, rel_tol=_ROUNDING)


def gain(
    scores: Iterable[float | None], baseline: Iterable[float | None], metric: str = "final"
) -> Gain:
    """The gain of `scores` over `baseline`. Seeds without a score are left out."""
    return difference(measure_mean(present(scores)), measure_mean(present(baseline)), metric)


def difference(first: Measure, second: Measure, metric: str) -> Gain:
    """Of two independent measures."""
    if first.mean is None or second.mean is None:
        return Gain(metric=metric)
    mean = 0.0 if is_tie(first.mean, second.mean) else first.mean - second.mean
    if first.error is None or second.error is None:
        return Gain(mean, metric=metric)
    if not (error := math.hypot(first.error, second.error)):
        return Gain(mean, mean, mean, metric, 0.0 if mean else 1.0)
    degrees = 1 / (
        (first.error / error) ** 4 / first.degrees + (second.error / error) ** 4 / second.degrees
    )
    ends = Measure(mean, error, degrees).interval()
    return Gain(mean, ends.low, ends.high, metric, float(2 * stdtr(degrees, -abs(mean) / error)))


def verdict(gain: Gain) -> Verdict:
    """`helps` or `hurts` if the gain's interval excludes zero."""
    if gain.mean is None or gain.p_value is None or gain.p_value >= 1 - LEVEL:
        return "inconclusive"
    return "helps" if gain.mean > 0 else "hurts"


def holm_verdicts(gains: Sequence[Gain]) -> list[Verdict]:
    """Verdicts whose chance of holding any false one is at most 5%."""
    p_values = [1.0 if each.p_value is None else each.p_value for each in gains]
    adjusted, highest = {}, 0.0
    for rank, i in enumerate(np.argsort(p_values).tolist()):
        adjusted[i] = highest = max(highest, p_values[i] * (len(gains) - rank))
    return [verdict(dataclasses.replace(each, p_value=adjusted[i])) for i, each in enumerate(gains)]
