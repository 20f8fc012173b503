"""The mathematics that A2C and PPO share: sampling a policy, its likelihood, and the loss's slopes.

A policy is categorical over choices, times a Gaussian in a Box. It may lack either factor. A row of
`outputs` has the logits, the means, the value, and then each log(std).
"""

import math
from typing import NamedTuple

import numpy as np

from longstride.agents.compiled import compiled


class Samples(NamedTuple):
    """A rollout's decisions along one axis."""

    masks: np.ndarray  # [n, choices]
    choices: np.ndarray
    points: np.ndarray  # [n, dimensions], before they were scaled and clipped to the Box
    advantages: np.ndarray
    returns: np.ndarray


class Coefficients(NamedTuple):
    vf_coef: float
    ent_coef: float
    normalize_advantage: bool
    log_prior: np.ndarray  # of each choice, up to a constant


@compiled
def sample(
    outputs: np.ndarray, masks: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return choices and points. The noise is Gumbel for each choice, and then standard normal.

    The argmax of logits plus Gumbel noise is a draw from their softmax.
    """
    n, n_choices = masks.shape
    n_dimensions = noise.shape[1] - n_choices
    choices, points = np.zeros(n, np.int64), np.empty((n, n_dimensions), np.float32)
    for i in range(n):
        best = -np.inf
        for j in range(n_choices):
            if masks[i, j] and not outputs[i, j] + noise[i, j] <= best:
                best, choices[i] = outputs[i, j] + noise[i, j], j
        for j in range(n_dimensions):
            std = math.exp(outputs[i, j - n_dimensions])
            points[i, j] = outputs[i, n_choices + j] + std * noise[i, n_choices + j]
    return choices, points


@compiled
def log_likelihoods(outputs: np.ndarray, samples: Samples, rows: np.ndarray) -> np.ndarray:
    """Return log pi(a) for these rows of the samples.

    log pi(a) = logit(a) - log(sum(exp(logits))) - sum(z^2 / 2 + log(std) + log(2 pi) / 2),
    where z = (a - mean) / std.
    """
    n_choices, n_dimensions = samples.masks.shape[1], samples.points.shape[1]
    logs = np.zeros(len(rows))
    for i, row in enumerate(rows):
        if n_choices:
            logs[i] = outputs[i, samples.choices[row]] - _log_sum(outputs, i, samples.masks, row)
        for j in range(n_dimensions):
            log_std = outputs[i, j - n_dimensions]
            z = (samples.points[row, j] - outputs[i, n_choices + j]) * math.exp(-log_std)
            logs[i] -= z * z / 2 + log_std + math.log(2 * math.pi) / 2
    return logs


@compiled
def slopes_of_loss(
    outputs: np.ndarray,
    samples: Samples,
    rows: np.ndarray,
    weights: np.ndarray,
    coefficients: Coefficients,
) -> np.ndarray:
    """Return the slope in each output of mean(-w log pi(a) + vf_coef (R - V)^2 - ent_coef H).

    H is the entropy relative to the prior q: -sum(p log(p / q)). In a logit, log pi(a) has the
    slope onehot(a) - p, and H has -p (log(p / q) + H).
    In a mean, log pi(a) has z / std. In a log(std) it has z^2 - 1, and H has 1.
    """
    n_choices, n_dimensions = samples.masks.shape[1], samples.points.shape[1]
    (vf_coef, ent_coef, _, log_prior), share = coefficients, 1 / len(rows)
    slopes, p = np.zeros(outputs.shape, np.float32), np.empty(n_choices)
    for i, row in enumerate(rows):
        log_sum, entropy = _log_sum(outputs, i, samples.masks, row), 0.0
        for j in range(n_choices):
            p[j] = math.exp(outputs[i, j] - log_sum) if samples.masks[row, j] else 0.0
            entropy -= p[j] * (outputs[i, j] - log_sum - log_prior[j])
        for j in range(n_choices):
            of_likelihood = (j == samples.choices[row]) - p[j]
            of_entropy = -p[j] * (outputs[i, j] - log_sum - log_prior[j] + entropy)
            slopes[i, j] = -share * (weights[i] * of_likelihood + ent_coef * of_entropy)
        for j in range(n_dimensions):
            std = math.exp(outputs[i, j - n_dimensions])
            z = (samples.points[row, j] - outputs[i, n_choices + j]) / std
            slopes[i, n_choices + j] = -share * weights[i] * z / std
            slopes[i, j - n_dimensions] = -share * (weights[i] * (z * z - 1) + ent_coef)
        value = n_choices + n_dimensions
        slopes[i, value] = share * 2 * vf_coef * (outputs[i, value] - samples.returns[row])
    return slopes


@compiled
def advantages_of(samples: Samples, rows: np.ndarray, normalize: bool) -> np.ndarray:
    n, chosen = len(rows), np.empty(len(rows))
    mean = variance = 0.0
    for i in range(n):
        chosen[i] = samples.advantages[rows[i]]
        mean += chosen[i] / n
    if normalize and n > 1:
        for i in range(n):
            variance += (chosen[i] - mean) ** 2 / (n - 1)
        for i in range(n):
            chosen[i] = (chosen[i] - mean) / (math.sqrt(variance) + 1e-8)
    return chosen


@compiled
def _log_sum(outputs: np.ndarray, i: int, masks: np.ndarray, row: int) -> np.floating:
    """Return log(sum(exp(logit))) over the allowed choices."""
    highest, total = np.float32(-np.inf), np.float32(0)
    for j in range(masks.shape[1]):
        if masks[row, j] and outputs[i, j] > highest:
            highest = outputs[i, j]
    for j in range(masks.shape[1]):
        if masks[row, j]:
            total += math.exp(outputs[i, j] - highest)
    return highest + math.log(total)
