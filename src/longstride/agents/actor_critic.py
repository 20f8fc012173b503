"""The mathematics that A2C and PPO share: sampling, log-probabilities and the loss's gradients.

A policy is a product of categoricals, times a Gaussian in a Box. It may lack either factor. A row
of `outputs` has the logits, the means, the value, and then each log(std). The logits of the
categorical c run from `edges[c]` to `edges[c + 1]`.
"""

import math
from typing import NamedTuple

import numpy as np

from longstride.agents.compiled import compiled


class Samples(NamedTuple):
    """A rollout's decisions along one axis."""

    masks: np.ndarray  # [n, logits]
    choices: np.ndarray  # [n, categoricals], each counted from 0
    continuous_actions: np.ndarray  # [n, dimensions], before they were scaled and clipped
    advantages: np.ndarray
    returns: np.ndarray
    edges: np.ndarray  # [categoricals + 1]


class Coefficients(NamedTuple):
    vf_coef: float
    ent_coef: float
    normalize_advantage: bool
    log_prior: np.ndarray  # of each logit, up to a constant


@compiled
def sample(
    outputs: np.ndarray, masks: np.ndarray, noise: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return choices and continuous actions.

    The noise is Gumbel for each logit, and then standard normal for each dimension. The argmax of
    logits plus Gumbel noise is a draw from their softmax.
    """
    n, n_logits = masks.shape
    n_dimensions = noise.shape[1] - n_logits
    choices = np.zeros((n, len(edges) - 1), np.int64)
    continuous_actions = np.empty((n, n_dimensions), np.float32)
    for i in range(n):
        for c in range(len(edges) - 1):
            best = -np.inf
            for j in range(edges[c], edges[c + 1]):
                if masks[i, j] and not outputs[i, j] + noise[i, j] <= best:
                    best, choices[i, c] = outputs[i, j] + noise[i, j], j - edges[c]
        for j in range(n_dimensions):
            std = math.exp(outputs[i, j - n_dimensions])
            continuous_actions[i, j] = outputs[i, n_logits + j] + std * noise[i, n_logits + j]
    return choices, continuous_actions


@compiled
def log_likelihoods(outputs: np.ndarray, samples: Samples, rows: np.ndarray) -> np.ndarray:
    """Return log pi(a) for these rows of the samples.

    Each categorical adds logit(a) - log(sum(exp(logits))). Each dimension of a Box adds
    -(z^2 / 2 + log(std) + log(2 pi) / 2), where z = (a - mean) / std.
    """
    masks, choices, continuous_actions, _, _, edges = samples
    n_logits, n_dimensions = masks.shape[1], continuous_actions.shape[1]
    logs = np.zeros(len(rows))
    for i, row in enumerate(rows):
        for c in range(len(edges) - 1):
            log_sum = _log_sum(outputs, i, masks, row, edges[c], edges[c + 1])
            logs[i] += outputs[i, edges[c] + choices[row, c]] - log_sum
        for j in range(n_dimensions):
            log_std = outputs[i, j - n_dimensions]
            z = (continuous_actions[row, j] - outputs[i, n_logits + j]) * math.exp(-log_std)
            logs[i] -= z * z / 2 + log_std + math.log(2 * math.pi) / 2
    return logs


@compiled
def gradients_of_loss(
    outputs: np.ndarray,
    samples: Samples,
    rows: np.ndarray,
    weights: np.ndarray,
    coefficients: Coefficients,
) -> tuple[np.ndarray, float, float]:
    """Return the gradient in each output of mean(-w log pi(a) + vf_coef (R - V)^2 - ent_coef H).

    A categorical's H is its entropy relative to the prior q: -sum(p log(p / q)). In a logit,
    log pi(a) has the gradient onehot(a) - p, and H has -p (log(p / q) + H).
    In a mean, log pi(a) has z / std. In a log(std) it has z^2 - 1, and H has 1.

    The value loss mean((R - V)^2) and the policy's mean entropy, without the prior, come with it.
    """
    masks, choices, continuous_actions, _, returns, edges = samples
    n_logits, n_dimensions = masks.shape[1], continuous_actions.shape[1]
    (vf_coef, ent_coef, _, log_prior), share = coefficients, 1 / len(rows)
    gradients, p = np.zeros(outputs.shape, np.float32), np.empty(n_logits)
    value_loss = entropy = 0.0
    for i, row in enumerate(rows):
        for c in range(len(edges) - 1):
            first, stop = edges[c], edges[c + 1]
            log_sum, relative_entropy = _log_sum(outputs, i, masks, row, first, stop), 0.0
            for j in range(first, stop):
                log_p = outputs[i, j] - log_sum
                p[j] = math.exp(log_p) if masks[row, j] else 0.0
                relative_entropy -= p[j] * (log_p - log_prior[j])
                entropy -= p[j] * log_p
            for j in range(first, stop):
                of_likelihood = (j == first + choices[row, c]) - p[j]
                of_entropy = -p[j] * (outputs[i, j] - log_sum - log_prior[j] + relative_entropy)
                gradients[i, j] = -share * (weights[i] * of_likelihood + ent_coef * of_entropy)
        for j in range(n_dimensions):
            log_std = outputs[i, j - n_dimensions]
            std = math.exp(log_std)
            z = (continuous_actions[row, j] - outputs[i, n_logits + j]) / std
            gradients[i, n_logits + j] = -share * weights[i] * z / std
            gradients[i, j - n_dimensions] = -share * (weights[i] * (z * z - 1) + ent_coef)
            entropy += log_std + math.log(2 * math.pi * math.e) / 2
        error = outputs[i, n_logits + n_dimensions] - returns[row]
        gradients[i, n_logits + n_dimensions] = share * 2 * vf_coef * error
        value_loss += error * error
    return gradients, share * value_loss, share * entropy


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
def _log_sum(
    outputs: np.ndarray, i: int, masks: np.ndarray, row: int, first: int, stop: int
) -> np.floating:
    """Return log(sum(exp(logit))) over the allowed choices of one categorical."""
    highest, total = np.float32(-np.inf), np.float32(0)
    for j in range(first, stop):
        if masks[row, j] and outputs[i, j] > highest:
            highest = outputs[i, j]
    for j in range(first, stop):
        if masks[row, j]:
            total += math.exp(outputs[i, j] - highest)
    return highest + math.log(total)
