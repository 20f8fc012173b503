"""Advantages, for transitions that each carry their own discount."""

import numpy as np


def advantages(
    rewards: np.ndarray,
    discounts: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Return generalised advantage estimates (Schulman et al. 2016). Every array is [time, env].

        A[t] = r[t] + d[t] V'[t] - V[t] + lambda d[t] A[t + 1]

    The last term is dropped where the episode ends. V' is the value of the true next observation,
    so a time-out is bootstrapped, while a termination has d = 0.
    """
    estimates = rewards + discounts * next_values - values
    carries = np.where(ends, 0, gae_lambda * discounts)
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += carries[t] * estimates[t + 1]
    return estimates
