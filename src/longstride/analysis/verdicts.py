"""Whether one variant beats another: Welch's t test, and Holm's correction for several."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from scipy.special import stdtr

from longstride.analysis.intervals import LEVEL, Estimate, present, t_margin

Verdict = Literal["helps", "hurts", "inconclusive"]

_ROUNDING = 1e-11  # relative to the largest score


@dataclasses.dataclass(frozen=True)
class Gain(Estimate):
    """A difference of mean scores, with Welch's 95% interval and two-sided p-value."""

    metric: str = "final"
    p_value: float | None = None


def gain(
    scores: Iterable[float | None], baseline: Iterable[float | None], metric: str = "final"
) -> Gain:
    """The gain of `scores` over `baseline`. Seeds without a score are left out."""
    sides = present(scores), present(baseline)
    if min(map(len, sides)) == 0:
        return Gain(metric=metric)
    mean = float(sides[0].mean() - sides[1].mean())
    if min(map(len, sides)) == 1:
        return Gain(mean, metric=metric)

    scale = max(np.abs(side).max() for side in sides) or 1.0
    variances = np.array([(side / scale).var(ddof=1) / len(side) for side in sides])
    excess = abs(mean) / scale - _ROUNDING  # rounding alone must never make a verdict
    if variances.sum() < 1e-100:
        return Gain(mean, mean, mean, metric, 0.0 if excess > 0 else 1.0)
    error = np.sqrt(variances.sum())
    degrees = 1 / np.sum((variances / error**2) ** 2 / [len(side) - 1 for side in sides])
    margin = t_margin(error * scale, degrees)
    p_value = float(2 * stdtr(degrees, -max(excess, 0) / error))
    return Gain(mean, mean - margin, mean + margin, metric, p_value)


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
