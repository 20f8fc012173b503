"""Analyse learning curves: whether runs were too short or too long, and a variant's speed-up.

A curve has a run's score at evenly spaced points of training, with None where there is no score
yet. Its rise is its last score minus its first.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from longstride.stats.intervals import LEVEL, Estimate, measure_mean, without_none
from longstride.stats.verdicts import difference, is_tie

Curves = Sequence[Sequence[float | None]]  # a learning curve for each seed
Length = Literal["too short", "too long"]

_SETTLED_BY = 0.6  # the share of a run after which a flat curve means that the run was too long
_SETTLED_WITHIN = 0.05  # A curve is flat if it changes by less than this share of its rise.

_LATE = ((0.55, 0.75), (0.82, 1))  # the parts of a run that `is_still_rising` compares
_RISE_P_VALUE = 0.1  # This two-sided limit is lenient, since it only steers advice.
_RESAMPLES = 1000
# A level counts as reached within this share of the plain agent's rise, so that a plateau counts
# from where it begins.
_REACHED_WITHIN = 0.05


def diagnose_run_length(variants: Sequence[Curves]) -> Length | None:
    """Tell whether the runs were too short or too long for their scores to separate the variants.

    `variants` has the learning curves of each variant. The runs were too short if no variant ends
    significantly above where the runs start, and too long if all variants reached the same level
    early on. Otherwise the result is None.
    """
    scored = [_scored(curves) for curves in variants]
    if not all(scored):
        return "too short"
    if min(map(len, scored)) < 2:
        return None
    starts, ends = [_starts(each) for each in scored], [_ends(each) for each in scored]
    lowest = min(starts, key=np.mean)
    # With very few seeds, it may take the variants' runs together to show a rise.
    if not any(is_clearly_above(end, lowest) for end in [*ends, np.concatenate(ends)]):
        return "too short"

    level = max(end.mean() for end in ends)
    rise = level - lowest.mean()
    for curves in scored:
        late = np.array(curves, dtype=float)[:, int(_SETTLED_BY * len(curves[0])) :]
        if not np.all(late.mean(axis=0) >= level - _SETTLED_WITHIN * rise):
            return None
    return "too long"


def rise_of(curves: Curves) -> float | None:
    """Return the mean over seeds of a learning curve's last score minus its first.

    The result is None unless the last scores are clearly above the first ones.
    """
    if not (scored := _scored(curves)) or not is_clearly_above(_ends(scored), _starts(scored)):
        return None
    return float(_ends(scored).mean() - _starts(scored).mean())


def is_still_rising(curves: Curves) -> bool:
    """Tell whether learning curves are still rising at the end of training.

    They are if their last fifth is above the part just past their middle, significantly and by more
    than 5% of their whole rise. With a single run, the size of the change alone decides.
    """
    scored = _scored(curves)
    scores = np.array(scored, dtype=float)  # of shape (seeds, points)
    rise = float(_ends(scored)[0] - _starts(scored)[0]) if len(scored) == 1 else rise_of(curves)
    if rise is None or rise <= 0:
        return False
    points = scores.shape[1]
    middle, late = (scores[:, int(start * points) : int(end * points)] for start, end in _LATE)
    changes = late.mean(axis=1) - middle.mean(axis=1)
    is_clear = len(changes) == 1 or is_clearly_above(changes, 0 * changes)
    return bool(changes.mean() > _SETTLED_WITHIN * rise) and is_clear


def _scored(curves: Curves) -> Curves:
    """Return the curves that end with a score."""
    return [curve for curve in curves if curve[-1] is not None]


def _starts(curves: Curves) -> np.ndarray:
    """Return each curve's first score that is not None."""
    return np.array([without_none(curve)[0] for curve in curves])


def _ends(curves: Curves) -> np.ndarray:
    """Return each curve's last score."""
    return without_none(curve[-1] for curve in curves)


def is_clearly_above(ends: np.ndarray, starts: np.ndarray) -> bool:
    """Tell whether the scores in `ends` are clearly higher than those in `starts`.

    They are if Welch's test gives p < 0.1, or if there are at least three and all of them exceed
    every score in `starts`.
    """
    if len(ends) > 2 and ends.min() > starts.max() and not is_tie(ends.min(), starts.max()):
        return True
    rise = difference(measure_mean(ends), measure_mean(starts), "final")
    return (rise.mean or 0) > 0 and rise.p_value is not None and rise.p_value < _RISE_P_VALUE


def speedup(curves: Curves, plain: Curves, rise: float | None) -> Estimate | None:
    """Estimate how many times sooner a variant reaches the plain agent's final score.

    `curves` and `plain` are the learning curves of the variant and of the plain agent, and `rise`
    is how much the plain agent improved. The estimate compares the mean curves, and its interval is
    a bootstrap over seeds. It is 0 if the variant never reaches that score. It is None if the plain
    agent learnt nothing, or next to nothing compared with the variant.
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
    variant_means, plain_means = (_bootstrap_means(side, rng) for side in sides)
    ratios = _times_sooner(variant_means, plain_means, rise)
    low, high = np.quantile(ratios, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(mean, min(float(low), mean), max(float(high), mean))


def _bootstrap_means(curves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mean curve of each bootstrap resample of the seeds, as (resamples, points)."""
    seeds = len(curves)
    return rng.multinomial(seeds, [1 / seeds] * seeds, _RESAMPLES) @ curves / seeds


def _times_sooner(curve: np.ndarray, plain: np.ndarray, rise: float) -> np.ndarray:
    """Return the time that `plain` takes to near its final score, over the time `curve` takes."""
    level = plain[..., -1:] - _REACHED_WITHIN * rise
    return _points_to_reach(plain, level) / _points_to_reach(curve, level)


def _points_to_reach(curve: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return the number of points until a curve reaches `level` and stays there on average.

    The result is infinite if that never happens. Requiring the rest of the curve to average at
    least `level` keeps a lucky start or a brief peak from counting. The last axis is time.
    """
    remaining = np.arange(curve.shape[-1], 0, -1)
    mean_from_here = np.flip(np.flip(curve, -1).cumsum(-1), -1) / remaining
    is_there = (curve >= level) & (mean_from_here >= level)
    return np.where(is_there.any(-1), is_there.argmax(-1) + 1, np.inf)
