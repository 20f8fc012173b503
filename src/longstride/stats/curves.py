"""Analyse learning curves: whether runs were too short or too long, and a variant's speed-up."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from longstride.stats.intervals import LEVEL, Estimate, measure_mean, present
from longstride.stats.verdicts import difference, is_tie

Curves = Sequence[Sequence[float | None]]  # one a seed
Length = Literal["too short", "too long"]

_SETTLED_BY = 0.6  # of the budget
_SETTLED_WITHIN = 0.05  # of the whole rise

_LATE = ((0.55, 0.75), (0.82, 1))  # as shares of the budget
_RISE_P_VALUE = 0.1  # two-sided: this only steers advice
_RESAMPLES = 1000
_REACHED_WITHIN = 0.05  # of the plain agent's rise, so that a plateau counts from where it begins


def diagnose(variants: Sequence[Curves]) -> Length | None:
    """Tell whether the runs were too short or too long for their scores to separate the variants.

    They are too short if no variant rose above where the runs start, and too long if all reached
    one level early on.
    """
    scored = [_scored(curves) for curves in variants]
    if not all(scored):
        return "too short"
    if min(map(len, scored)) < 2:
        return None
    starts, ends = [_starts(each) for each in scored], [_ends(each) for each in scored]
    lowest = min(starts, key=np.mean)
    # With very few seeds, it may take the variants' runs together to show a rise.
    if not any(is_above(end, lowest) for end in [*ends, np.concatenate(ends)]):
        return "too short"

    level = max(end.mean() for end in ends)
    rise = level - lowest.mean()
    for curves in scored:
        late = np.array(curves, dtype=float)[:, int(_SETTLED_BY * len(curves[0])) :]
        if not np.all(late.mean(axis=0) >= level - _SETTLED_WITHIN * rise):
            return None
    return "too long"


def rise_of(curves: Curves) -> float | None:
    """Return the seeds' mean rise from their first episodes, or None if they learnt nothing."""
    if not (scored := _scored(curves)) or not is_above(_ends(scored), _starts(scored)):
        return None
    return float(_ends(scored).mean() - _starts(scored).mean())


def is_still_rising(curves: Curves) -> bool:
    """Tell whether the runs' last fifth is clearly above the stretch just past their middle.

    A single run shows no noise between seeds, so there the size of the change alone decides.
    """
    known = np.array(scored := _scored(curves), dtype=float)
    rise = float(_ends(scored)[0] - _starts(scored)[0]) if len(scored) == 1 else rise_of(curves)
    if rise is None or rise <= 0:
        return False
    middle, late = (known[:, int(a * known.shape[1]) : int(b * known.shape[1])] for a, b in _LATE)
    changes = late.mean(axis=1) - middle.mean(axis=1)
    is_clear = len(changes) == 1 or is_above(changes, 0 * changes)
    return bool(changes.mean() > _SETTLED_WITHIN * rise) and is_clear


def _scored(curves: Curves) -> Curves:
    return [curve for curve in curves if curve[-1] is not None]


def _starts(curves: Curves) -> np.ndarray:
    return np.array([present(curve)[0] for curve in curves])


def _ends(curves: Curves) -> np.ndarray:
    return present(curve[-1] for curve in curves)


def is_above(ends: np.ndarray, starts: np.ndarray) -> bool:
    if len(ends) > 2 and ends.min() > starts.max() and not is_tie(ends.min(), starts.max()):
        return True
    rise = difference(measure_mean(ends), measure_mean(starts), "final")
    return (rise.mean or 0) > 0 and rise.p_value is not None and rise.p_value < _RISE_P_VALUE


def speedup(curves: Curves, plain: Curves, rise: float | None) -> Estimate | None:
    """Estimate how many times sooner a variant reaches the plain agent's final level.

    This uses the mean curves, with a bootstrap over seeds. It is 0 if the variant never gets there,
    and None if the plain agent learnt nothing, or next to nothing beside the variant.
    """
    if rise is None or not curves:
        return None
    floor = min(value for curve in (*curves, *plain) for value in curve if value is not None)
    sides = [np.nan_to_num(np.array(side, dtype=float), nan=floor) for side in (curves, plain)]
    if rise < _REACHED_WITHIN * (sides[0][:, -1].mean() - sides[1][:, -1].mean()):
        return None
    mean = float(_times_sooner(sides[0].mean(0), sides[1].mean(0), rise))
    if len(curves) < 2:
        return Estimate(mean)
    rng = np.random.default_rng(0)
    first, second = (
        rng.multinomial(n := len(side), [1 / n] * n, _RESAMPLES) @ side / n for side in sides
    )
    low, high = np.quantile(_times_sooner(first, second, rise), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(mean, min(float(low), mean), max(float(high), mean))


def _times_sooner(curve: np.ndarray, plain: np.ndarray, rise: float) -> np.ndarray:
    level = plain[..., -1:] - _REACHED_WITHIN * rise
    return _points_to_reach(plain, level) / _points_to_reach(curve, level)


def _points_to_reach(curve: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Count the points until the curve reaches the level and, on average, stays at or above it.

    A lucky start or a brief peak is then not taken for having learnt.
    """
    remaining = np.arange(curve.shape[-1], 0, -1)
    mean_from_here = np.flip(np.flip(curve, -1).cumsum(-1), -1) / remaining
    is_there = (curve >= level) & (mean_from_here >= level)
    return np.where(is_there.any(-1), is_there.argmax(-1) + 1, np.inf)
