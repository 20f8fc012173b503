"""Measure an on-policy update as Stable-Baselines3 and CleanRL do."""

import math

import numpy as np

from longstride.agents.compiled import compiled


@compiled
def policy_change(
    log_probs: np.ndarray, old_log_probs: np.ndarray, rows: np.ndarray, clip_range: float
) -> tuple[float, float]:
    """Return the approximate KL divergence and the clip fraction, for these rows of a rollout.

    With ratio = pi(a) / old pi(a), they are mean(ratio - 1 - log(ratio)) and the share of ratios
    that are more than `clip_range` from 1. `log_probs` has an entry for each of `rows`, and
    `old_log_probs` covers the whole rollout.
    """
    kl = clipped = 0.0
    for i in range(len(rows)):
        log_ratio = log_probs[i] - old_log_probs[rows[i]]
        ratio = math.exp(log_ratio)
        kl += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip_range
    return kl / len(rows), clipped / len(rows)


@compiled
def explained_variance(returns: np.ndarray, advantages: np.ndarray) -> float | None:
    """Return 1 - var(returns - values) / var(returns), or None if the returns are all equal.

    A return is a value plus its advantage, so the advantages are the values' errors.
    """
    variance = _variance(returns)
    return 1 - _variance(advantages) / variance if variance > 0 else None


@compiled
def _variance(values: np.ndarray) -> float:
    """Return the variance in float64, in far less time than NumPy takes for a short array."""
    total = squares = 0.0
    for value in values:
        total += value
    for value in values:
        squares += (value - total / len(values)) ** 2
    return squares / len(values)
