"""Aggregate scores across tasks, and count the steps that a run needs to reach a threshold."""

from collections.abc import Sequence

import numpy as np

from longstride.stats.intervals import LEVEL, Estimate

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, without the lowest and highest quarter of the scores."""
    trimmed = scores.shape[-1] // 4
    return np.sort(scores)[..., trimmed : scores.shape[-1] - trimmed].mean(axis=-1)


def across_tasks(tasks: Sequence[np.ndarray]) -> Estimate:
    """Estimate the interquartile mean over all tasks, with a stratified bootstrap interval.

    `tasks` has an array for each task, with a normalised score for each seed. The method follows
    Agarwal et al. (2021). With few seeds the interval is somewhat too narrow.
    """
    if not all(len(scores) for scores in tasks):
        return Estimate()
    mean = float(interquartile_mean(np.concatenate(tasks)))
    if min(map(len, tasks)) < 2:
        return Estimate(mean)
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in tasks])
    low, high = np.quantile(interquartile_mean(resampled), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(mean, float(low), float(high))


def steps_to_reach(curve: Sequence[float | None], threshold: float, budget: int) -> int | None:
    """Return the training step at which a learning curve first reaches `threshold`, or None.

    The curve's points are evenly spaced over a run of `budget` steps.
    """
    for i, value in enumerate(curve):
        if value is not None and value >= threshold:
            return (i + 1) * budget // len(curve)
    return None


def median_steps(steps: Sequence[int | None]) -> float | None:
    """Return the median over seeds of the steps that were needed to reach a threshold.

    A seed that never reached it is given as None, and counts as the slowest. The result is None if
    half the seeds or more never reached it.
    """
    median = np.median([np.inf if each is None else each for each in steps] or [np.inf])
    return float(median) if np.isfinite(median) else None
