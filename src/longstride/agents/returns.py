"""Generalised advantage estimation, for transitions that each carry their own discount."""

import numpy as np

from longstride.agents.compiled import compiled


@compiled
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

    Here d is the transition's discount. The last term is dropped where the episode ends. V' is the
    value of the true next observation, so a truncation is bootstrapped, while a termination has d =
    0.
    """
    estimates = np.empty(rewards.shape, np.float32)
    for i in range(rewards.shape[1]):
        estimate = 0.0
        for t in range(len(rewards) - 1, -1, -1):
            following = next_values[t, i] + (0.0 if ends[t, i] else gae_lambda * estimate)
            estimates[t, i] = estimate = rewards[t, i] + discounts[t, i] * following - values[t, i]
    return estimates
