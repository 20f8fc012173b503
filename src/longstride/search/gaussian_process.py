"""A Gaussian process over candidates (Rasmussen and Williams 2006, chapters 2 and 5).

A score is the candidate's true worth plus seed noise. Worth has a weighted sum of kernels as its
covariance. The weights and the noise are the most probable ones, under log-normal priors.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

_PRIOR_NOISE = 0.15
_PRIOR_SPREAD = 0.8  # of each logarithm
_LEVEL = 1.0  # the variance of the level that all candidates share


class Similarity(NamedTuple):
    """The ways in which two candidates can be alike."""

    features: Callable[[Any], Any]  # of a list of candidates; the result's `take` selects rows
    kernels: Callable[[Any, Any], np.ndarray]  # [kernel, a, b], each 1 between one and itself
    prior_weights: Sequence[float]  # each kernel's variance for standardised scores


class Posterior:
    """Beliefs about worth, from [kernel, tried, tried] and each one's standardised scores."""

    def __init__(
        self, similarities: np.ndarray, scores: Sequence[np.ndarray], prior_weights: Sequence[float]
    ) -> None:
        counts = np.array([len(each) for each in scores])
        means = np.array([each.mean() for each in scores])
        # Repeats enter as their mean. How they scatter around it tells only of the noise.
        scatter = sum(each.var() * len(each) for each in scores)
        repeats = counts.sum() - len(counts)
        parts = np.concatenate([similarities, np.diag(1 / counts)[None]])
        prior = np.log([*prior_weights, _PRIOR_NOISE])

        def precision_for(weights: np.ndarray) -> np.ndarray:
            return np.linalg.inv(np.tensordot(weights, parts, 1) + _LEVEL)

        def negative_log_posterior(logs: np.ndarray) -> tuple[float, np.ndarray]:
            """Twice the negative log posterior of the weights, and its gradient."""
            weights = np.exp(logs)
            precision = precision_for(weights)
            pulls, offsets = precision @ means, (logs - prior) / _PRIOR_SPREAD
            value = means @ pulls - np.linalg.slogdet(precision)[1] + offsets @ offsets
            gradient = weights * np.tensordot(parts, precision - np.outer(pulls, pulls))
            gradient[-1] += repeats - scatter / weights[-1]
            value += repeats * logs[-1] + scatter / weights[-1]
            return value, gradient + 2 * offsets / _PRIOR_SPREAD

        fit = optimize.minimize(
            negative_log_posterior,
            prior,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-9, 4)] * len(prior),
            tol=1e-4,
        )
        weights = np.exp(fit.x)
        self.weights, self.noise = weights[:-1], weights[-1]
        self._root = linalg.cholesky(precision_for(weights))
        self._whitened_means = self._root @ means

    def prior_covariance(self, similarities: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, similarities, 1) + _LEVEL

    def predict(self, to_tried: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Means, variances, and rows whose products are the covariance that evidence removes."""
        explained = self.prior_covariance(to_tried) @ self._root.T
        variances = self.weights.sum() + _LEVEL - (explained**2).sum(axis=1)
        return explained @ self._whitened_means, variances.clip(min=0), explained
