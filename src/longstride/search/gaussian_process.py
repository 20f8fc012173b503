"""Fit a Gaussian process to candidates' scores (Rasmussen and Williams 2006, chapters 2 and 5).

A score is the candidate's expected score plus noise from the seed. The covariance of expected
scores is a weighted sum of kernels. The weights and the noise variance are MAP estimates, under
log-normal priors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

_PRIOR_NOISE = 0.15  # the prior median of the noise variance
_PRIOR_STD = 0.8  # the prior standard deviation of the logarithm of each weight, and of the noise
_MEAN_VARIANCE = 1.0  # the variance of the constant mean that all candidates share


class Posterior:
    """A Gaussian process posterior over the expected scores of candidates, fitted on construction.

    `kernels` has the shape [kernels, tried, tried], for the candidates that have been tried.
    `scores` has an array of standardised scores for each of those, and `prior_weights` the prior
    median of each kernel's weight. The fitted values are the attributes `weights` and `noise`.
    """

    def __init__(
        self, kernels: np.ndarray, scores: Sequence[np.ndarray], prior_weights: Sequence[float]
    ) -> None:
        counts = np.array([len(each) for each in scores])
        means = np.array([each.mean() for each in scores])
        # A candidate's scores enter as their mean. Their scatter around it informs only the noise.
        scatter = sum(each.var() * len(each) for each in scores)
        repeats = counts.sum() - len(counts)
        components = np.concatenate([kernels, np.diag(1 / counts)[None]])
        prior = np.log([*prior_weights, _PRIOR_NOISE])

        def precision_for(weights: np.ndarray) -> np.ndarray:
            return np.linalg.inv(np.tensordot(weights, components, 1) + _MEAN_VARIANCE)

        def negative_log_posterior(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
            """Return twice the negative log posterior of the weights, and its gradient."""
            weights = np.exp(log_weights)
            precision = precision_for(weights)
            alpha = precision @ means  # K^-1 y
            offsets = (log_weights - prior) / _PRIOR_STD
            value = means @ alpha - np.linalg.slogdet(precision)[1] + offsets @ offsets
            gradient = weights * np.tensordot(components, precision - np.outer(alpha, alpha))
            gradient[-1] += repeats - scatter / weights[-1]
            value += repeats * log_weights[-1] + scatter / weights[-1]
            return value, gradient + 2 * offsets / _PRIOR_STD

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
        self._precision_cholesky = linalg.cholesky(precision_for(weights))
        self._whitened_means = self._precision_cholesky @ means

    def prior_covariance(self, kernels: np.ndarray) -> np.ndarray:
        """Return the scores' prior covariance [a, b], given kernel matrices [kernels, a, b]."""
        return np.tensordot(self.weights, kernels, 1) + _MEAN_VARIANCE

    def predict(self, to_tried: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the posterior means and variances of candidates' expected scores, and a factor V.

        `to_tried` has the kernel matrices [kernels, candidates, tried]. V has the shape
        [candidates, tried], and the candidates' posterior covariance is their prior covariance
        minus V V^T.
        """
        explained = self.prior_covariance(to_tried) @ self._precision_cholesky.T
        variances = self.weights.sum() + _MEAN_VARIANCE - (explained**2).sum(axis=1)
        return explained @ self._whitened_means, variances.clip(min=0), explained
