"""Homeostasis turns a signal of any scale into switches at a target rate (Pislar et al. 2022)."""

import numpy as np

# Without this cap, a heavy-tailed signal's few largest values take most of the probability, which
# can't exceed 1, and the rate falls far short of its target.
_MOST_DEVIATIONS = 3


class Homeostasis:
    """A converter from a signal to probabilities of switching, whose mean is a target rate.

    Each environment's signal is standardised by its running mean and variance, and exponentiated.
    Dividing that weight by its own running mean, and multiplying by the rate, gives the
    probability.
    """

    def __init__(self, n_envs: int) -> None:
        self._count, self._mean, self._variance, self._mean_weight = np.zeros((4, n_envs))

    def chances(self, signal: np.ndarray, rates: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Update the running statistics, and return each environment's probability of switching.

        A higher `signal` gives a higher probability, and `rates` are the targets for its mean.
        Where `is_active` is false, the probability is 0 and the signal is ignored.
        """
        self._count += is_active
        step_size = is_active * np.maximum(1 / np.maximum(self._count, 1), rates / 100)
        signal = np.where(is_active, signal, self._mean)
        self._mean += step_size * (signal - self._mean)
        excess = signal - self._mean
        self._variance += step_size * (excess**2 - self._variance)
        deviations = excess / np.sqrt(np.where(self._variance > 0, self._variance, np.inf))
        weights = np.exp(np.minimum(deviations, _MOST_DEVIATIONS))
        self._mean_weight += step_size * (weights - self._mean_weight)
        return np.minimum(1, rates * weights / np.where(is_active, self._mean_weight, np.inf))
