"""The gradient of each learner's loss at the network's outputs, for the fast engine.

Each function takes the arguments of its loss, and tests hold it equal to autograd.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from longstride.engines.arrays import log_policy, of_choices

if TYPE_CHECKING:
    from longstride.learners.on_policy import Samples
    from longstride.learners.settings import A2CSettings, PPOSettings


def a2c_gradient(
    logits: np.ndarray, values: np.ndarray, samples: Samples[np.ndarray], settings: A2CSettings
) -> tuple[np.ndarray, np.ndarray]:
    choices, masks, advantages, returns = samples
    return (
        _policy_gradient(log_policy(logits, masks), choices, advantages, settings.ent_coef),
        _value_gradient(values, returns, settings.vf_coef),
    )


def ppo_gradient(
    logits: np.ndarray,
    values: np.ndarray,
    samples: Samples[np.ndarray],
    old: np.ndarray,
    settings: PPOSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """A sample weighs ratio A, or nothing where it is clipped."""
    choices, masks, advantages, returns = samples
    log_probabilities = log_policy(logits, masks)
    ratios = np.exp(of_choices(log_probabilities, choices) - old)
    is_unclipped = (ratios - 1) * np.sign(advantages) <= settings.clip_range
    weights = ratios * advantages * is_unclipped
    return (
        _policy_gradient(log_probabilities, choices, weights, settings.ent_coef),
        _value_gradient(values, returns, settings.vf_coef),
    )


def dqn_gradient(values: np.ndarray, choices: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray]:
    """Huber's slope is the error, clipped to [-1, 1]."""
    rows, gradient = np.arange(len(choices)), np.zeros(values.shape, values.dtype)
    slopes = np.minimum(np.maximum(values[rows, choices] - targets, -1), 1)
    gradient[rows, choices] = slopes / len(rows)
    return (gradient,)


def _policy_gradient(
    log_probabilities: np.ndarray, choices: np.ndarray, weights: np.ndarray, ent_coef: float
) -> np.ndarray:
    """Of -mean(w log p[choice] + ent_coef H), where p is the softmax of the logits z.

    d log p[a] / dz = onehot(a) - p, and dH / dz = -p (log p + H).
    """
    log_p = log_probabilities.T
    p = np.exp(log_p)
    entropies = -(p * log_p).sum(axis=0)
    gradient = p * (weights + ent_coef * (log_p + entropies))
    gradient[choices, np.arange(len(choices))] -= weights
    return gradient.T / len(choices)


def _value_gradient(values: np.ndarray, returns: np.ndarray, vf_coef: float) -> np.ndarray:
    """Of vf_coef mean((R - V(s))^2)."""
    return (values - returns[:, None]) * (2 * vf_coef / len(returns))
