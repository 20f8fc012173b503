"""How many times sooner a variant reaches the plain agent's final level."""

import numpy as np

from longstride.analysis.intervals import LEVEL, Estimate
from longstride.analysis.run_length import Curves, rise_of

_RESAMPLES = 1000
_WITHIN = 0.05  # of the plain agent's rise, so that a plateau counts from where it begins


def speedup(curves: Curves, plain: Curves) -> Estimate | None:
    """From the mean curves, with a bootstrap over seeds. It is 0 where the variant never gets
    there, and None where the plain agent learnt nothing."""
    if (rise := rise_of(plain)) is None or not curves:
        return None
    floor = min(value for curve in (*curves, *plain) for value in curve if value is not None)
    sides = [np.nan_to_num(np.array(side, dtype=float), nan=floor) for side in (curves, plain)]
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
    level = plain[..., -1:] - _WITHIN * rise
    return _points_to_reach(plain, level) / _points_to_reach(curve, level)


def _points_to_reach(curve: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The first point from which the curve is, on average, at the level or above it. A lucky
    start or a brief peak is then not taken for having learnt."""
    remaining = np.arange(curve.shape[-1], 0, -1)
    mean_from_here = np.flip(np.flip(curve, -1).cumsum(-1), -1) / remaining
    is_there = (curve >= level) & (mean_from_here >= level)
    return np.where(is_there.any(-1), is_there.argmax(-1) + 1, np.inf)
