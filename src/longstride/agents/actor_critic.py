"""The mathematics that A2C and PPO share: sampling, log-probabilities and the loss's gradients.

A policy is a product of independent categorical distributions and, for a Box of actions, a diagonal
Gaussian. Either factor may be absent. Each row of the network's `outputs` is

    [the logits of every categorical, the Gaussian's means, the value, each log(std)]

The logits of the categorical c are the columns from `edges[c]` up to `edges[c + 1]`. Where a
function takes `rows`, those are a minibatch's indices into the samples, and `outputs[i]` belongs to
the sample `rows[i]`.
"""

import math
from typing import NamedTuple

import numpy as np

from longstride.agents.compiled import compiled


class Samples(NamedTuple):
    """The n decisions of a rollout along one axis, with their advantages and returns."""

    masks: np.ndarray  # [n, logits], true for the allowed choices
    choices: np.ndarray  # [n, categoricals], the index drawn from each categorical
    continuous_actions: np.ndarray  # [n, dimensions], before scaling and clipping to the Box
    advantages: np.ndarray
    returns: np.ndarray
    edges: np.ndarray  # [categoricals + 1], the columns that separate the categoricals' logits


class Coefficients(NamedTuple):
    """The settings of the actor-critic loss, in a form that compiled code can take."""

    vf_coef: float
    ent_coef: float
    normalize_advantage: bool
    log_prior: np.ndarray  # the log-probability of each choice under the prior, up to a constant


@compiled
def sample(
    outputs: np.ndarray, masks: np.ndarray, noise: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample an action for each row of the network's outputs, using the given noise.

    A row of `noise` has a Gumbel draw for each logit, and then a standard normal draw for each
    continuous dimension. The argmax of logits plus Gumbel noise is a draw from their softmax.
    Return the choices [n, categoricals] and the continuous actions [n, dimensions].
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
    """Return the log-probability of each sample's action, under the policy that `outputs` gives.

    Each categorical adds logit(a) - log(sum(exp(logits))). Each dimension of a Box adds
    -(z^2 / 2 + log(std) + log(2 pi) / 2), where z = (a - mean) / std.
    """
    masks, choices, continuous_actions, _, _, edges = samples
    n_logits, n_dimensions = masks.shape[1], continuous_actions.shape[1]
    log_probs = np.zeros(len(rows))
    for i, row in enumerate(rows):
        for c in range(len(edges) - 1):
            log_sum = _log_sum_exp(outputs, i, masks, row, edges[c], edges[c + 1])
            log_probs[i] += outputs[i, edges[c] + choices[row, c]] - log_sum
        for j in range(n_dimensions):
            log_std = outputs[i, j - n_dimensions]
            z = (continuous_actions[row, j] - outputs[i, n_logits + j]) * math.exp(-log_std)
            log_probs[i] -= z * z / 2 + log_std + math.log(2 * math.pi) / 2
    return log_probs


@compiled
def gradients_of_loss(
    outputs: np.ndarray,
    samples: Samples,
    rows: np.ndarray,
    weights: np.ndarray,
    coefficients: Coefficients,
) -> tuple[np.ndarray, float, float]:
    """Return the actor-critic loss's gradient with respect to each output of the network.

        loss = mean(-w log pi(a) + vf_coef (R - V)^2 - ent_coef H)

    `weights` has w for each row, which is the advantage in A2C. A categorical's H is its entropy
    relative to the prior q: -sum(p log(p / q)). The derivatives are

        with respect to    of log pi(a)      of H
        a logit            onehot(a) - p     -p (log(p / q) + H)
        a mean             z / std           0
        a log(std)         z^2 - 1           1

    Two diagnostics follow the gradients in the result: the value loss mean((R - V)^2), and the
    policy's mean entropy, without the prior.
    """
    masks, choices, continuous_actions, _, returns, edges = samples
    n_logits, n_dimensions = masks.shape[1], continuous_actions.shape[1]
    vf_coef, ent_coef, _, log_prior = coefficients
    share = 1 / len(rows)  # each row's weight in the mean
    gradients, p = np.zeros(outputs.shape, np.float32), np.empty(n_logits)
    value_loss = entropy = 0.0
    for i, row in enumerate(rows):
        for c in range(len(edges) - 1):
            first, stop = edges[c], edges[c + 1]
            log_sum, relative_entropy = _log_sum_exp(outputs, i, masks, row, first, stop), 0.0
            for j in range(first, stop):
                log_p = outputs[i, j] - log_sum
                p[j] = math.exp(log_p) if masks[row, j] else 0.0
                relative_entropy -= p[j] * (log_p - log_prior[j])
                entropy -= p[j] * log_p
            for j in range(first, stop):
                d_log_prob = (j == first + choices[row, c]) - p[j]
                d_entropy = -p[j] * (outputs[i, j] - log_sum - log_prior[j] + relative_entropy)
                gradients[i, j] = -share * (weights[i] * d_log_prob + ent_coef * d_entropy)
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
    """Return the advantages of these rows, standardised among themselves if `normalize` is set."""
    n, advantages = len(rows), np.empty(len(rows))
    mean = variance = 0.0
    for i in range(n):
        advantages[i] = samples.advantages[rows[i]]
        mean += advantages[i] / n
    if normalize and n > 1:
        for i in range(n):
            variance += (advantages[i] - mean) ** 2 / (n - 1)
        for i in range(n):
            advantages[i] = (advantages[i] - mean) / (math.sqrt(variance) + 1e-8)
    return advantages


@compiled
def _log_sum_exp(
    outputs: np.ndarray, i: int, masks: np.ndarray, row: int, first: int, stop: int
) -> np.floating:
    """Return log(sum(exp(logit))) over the allowed choices of one categorical.

    The logits are `outputs[i, first:stop]`, and their mask is `masks[row, first:stop]`.
    """
    highest, total = np.float32(-np.inf), np.float32(0)
    for j in range(first, stop):
        if masks[row, j] and outputs[i, j] > highest:
            highest = outputs[i, j]
    for j in range(first, stop):
        if masks[row, j]:
            total += math.exp(outputs[i, j] - highest)
    return highest + math.log(total)
