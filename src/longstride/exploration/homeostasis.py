"""Homeostasis turns a signal of any scale into switches at a target rate (Pislar et al. 2022)."""

import numpy as np

# Without this cap, a heavy-tailed signal's few largest values take most of the probability, which
# can't exceed 1, and the rate falls far short of its target.
_MOST_DEVIATIONS = 3


class Homeostasis:
    def __init__(self, n_envs: int) -> None:
        self._count, self._mean, self._variance, self._mean_weight = np.zeros((4, n_envs))

    def chances(self, signal: np.ndarray, rates: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return each environment's chance of switching.

        Where `counts` is false, the chance is 0 and the signal is ignored.
        """
        self._count += counts
        step_size = counts * np.maximum(1 / np.maximum(self._count, 1), rates / 100)
        signal = np.where(counts, signal, self._mean)
        self._mean += step_size * (signal - self._mean)
        excess = signal - self._mean
        self._variance += step_size * (excess**2 - self._variance)
        deviations = excess / np.sqrt(np.where(self._variance > 0, self._variance, np.inf))
        weights = np.exp(np.minimum(deviations, _MOST_DEVIATIONS))
        self._mean_weight += step_size * (weights - self._mean_weight)
        return np.minimum(1, rates * weights / np.where(counts, self._mean_weight, np.inf))
