"""Whether runs were too short, or too long, for their scores to tell variants apart."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from longstride.analysis.intervals import measure_mean, present
from longstride.analysis.verdicts import difference, is_tie

Curves = Sequence[Sequence[float | None]]  # one a seed

_SETTLED_BY = 0.6  # of the budget
_SETTLED_WITHIN = 0.05  # of the whole rise
_RISE_P_VALUE = 0.1  # two-sided: this only steers advice


Length = Literal["too short", "too long"]


def diagnose(variants: Sequence[Curves]) -> Length | None:
    """Too short: no variant rose above where the runs start. Too long: all reached one level
    early on."""
    scored = [_scored(curves) for curves in variants]
    if not all(scored):
        return "too short"
    if min(map(len, scored)) < 2:
        return None
    starts, ends = [_starts(each) for each in scored], [_ends(each) for each in scored]
    lowest = min(starts, key=np.mean)
    if not any(_is_above(end, lowest) for end in ends):
        return "too short"

    level = max(end.mean() for end in ends)
    rise = level - lowest.mean()
    for curves in scored:
        late = np.array(curves, dtype=float)[:, int(_SETTLED_BY * len(curves[0])) :]
        if not np.all(late.mean(axis=0) >= level - _SETTLED_WITHIN * rise):
            return None
    return "too long"


def rise_of(curves: Curves) -> float | None:
    """How far the seeds rose from their first episodes, on average. None if they learnt nothing."""
    if not (scored := _scored(curves)) or not _is_above(_ends(scored), _starts(scored)):
        return None
    return float(_ends(scored).mean() - _starts(scored).mean())


def _scored(curves: Curves) -> Curves:
    return [curve for curve in curves if curve[-1] is not None]


def _starts(curves: Curves) -> np.ndarray:
    return np.array([present(curve)[0] for curve in curves])


def _ends(curves: Curves) -> np.ndarray:
    return present(curve[-1] for curve in curves)


def _is_above(ends: np.ndarray, starts: np.ndarray) -> bool:
    if len(ends) > 2 and ends.min() > starts.max() and not is_tie(ends.min(), starts.max()):
        return True
    rise = difference(measure_mean(ends), measure_mean(starts), "final")
    return (rise.mean or 0) > 0 and rise.p_value is not None and rise.p_value < _RISE_P_VALUE
