"""The engine for small MLPs on a CPU, which runs and differentiates them in NumPy.

At these sizes torch spends several times longer on dispatch than on arithmetic. The arrays here
are views of the torch network's own weights and gradients, so there is one network and one
optimiser.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

from longstride.agents.engine import (
    Loss,
    Samples,
    gaussian_parts,
    log_likelihood,
    log_policy,
    of_choices,
)
from longstride.agents.settings import A2CSettings, PPOSettings


def applies(trunk: nn.Module, device: str) -> bool:
    """Tell whether `FastEngine` can run a network: it must be only MLP heads, on the CPU."""
    return isinstance(trunk, nn.Identity) and device == "cpu"


class FastEngine:
    """An engine that runs MLP heads in NumPy. Make it after the optimiser, which moves weights."""

    def __init__(self, heads: Sequence[nn.Sequential]) -> None:
        self._heads = [(_Gaussian if hasattr(each, "log_std") else _MLP)(each) for each in heads]
        self._acted: list[np.ndarray] = []

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    get = put

    def forward(self, observations: np.ndarray) -> list[np.ndarray]:
        return [head.forward(observations) for head in self._heads]

    predict = forward

    def backward(self, loss: Loss, outputs: list[np.ndarray], *arguments: Any) -> None:
        for head, gradient in zip(self._heads, loss.gradient(*outputs, *arguments), strict=True):
            head.backward(gradient)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self._heads[1].forward(observations)[:, 0]

    def act(self, observations: np.ndarray) -> np.ndarray:
        self._acted.append(self._heads[0].forward(observations))
        return self._acted[-1]

    def end_rollout(
        self, observations: list[np.ndarray], last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        outputs, self._acted = np.concatenate(self._acted), []
        return outputs, self.values(np.concatenate([*observations, last]))

    def forward_rollout(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        return self.forward(np.concatenate(observations))


class _MLP:
    def __init__(self, mlp: nn.Sequential) -> None:
        layers = [layer for layer in mlp if isinstance(layer, nn.Linear)]
        self._weights = [(x.weight.detach().numpy().T, x.bias.detach().numpy()) for x in layers]
        self._gradients = [
            (x.weight.grad.numpy(), x.bias.grad.numpy())
            for x in layers
            if x.weight.grad is not None and x.bias.grad is not None
        ]
        self._is_tanh = any(isinstance(layer, nn.Tanh) for layer in mlp)
        self._inputs: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs = [x]
        for weight, bias in self._weights[:-1]:
            x = x.dot(weight)
            x += bias
            if self._is_tanh:
                np.tanh(x, out=x)
            else:
                np.maximum(x, _constant(x.shape, 0), out=x)  # a third of the time of a scalar 0
            self._inputs.append(x)
        weight, bias = self._weights[-1]
        return x.dot(weight) + bias

    def backward(self, gradient: np.ndarray) -> None:
        """Set the weights' gradients, given the loss's gradient at the latest output."""
        ones = _constant(len(gradient), 1)
        for layer in reversed(range(len(self._weights))):
            x = self._inputs[layer]
            of_weight, of_bias = self._gradients[layer]
            gradient.T.dot(x, of_weight)
            ones.dot(gradient, of_bias)
            if layer:
                gradient = gradient.dot(self._weights[layer][0].T)
                gradient *= 1 - x * x if self._is_tanh else x > 0


class _Gaussian(_MLP):
    def __init__(self, mlp: Any) -> None:
        super().__init__(mlp)
        self._log_std, self._of_log_std = mlp.log_std.detach().numpy(), mlp.log_std.grad.numpy()

    def forward(self, x: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(x), 2 * len(self._log_std)), np.float32)
        mean, log_std = gaussian_parts(outputs)
        mean[:], log_std[:] = super().forward(x), self._log_std
        return outputs

    def backward(self, gradient: np.ndarray) -> None:
        of_mean, of_log_std = gaussian_parts(gradient)
        self._of_log_std[:] = of_log_std.sum(axis=0)
        super().backward(of_mean)


@functools.lru_cache(maxsize=16)
def _constant(shape: int | tuple[int, ...], value: float) -> np.ndarray:
    return np.full(shape, value, np.float32)


def a2c_gradient(
    outputs: np.ndarray, values: np.ndarray, samples: Samples[np.ndarray], settings: A2CSettings
) -> tuple[np.ndarray, np.ndarray]:
    _, gradient_for = _policy_terms(outputs, samples, settings.ent_coef)
    return gradient_for(samples.advantages), _value_gradient(
        values, samples.returns, settings.vf_coef
    )


def ppo_gradient(
    outputs: np.ndarray,
    values: np.ndarray,
    samples: Samples[np.ndarray],
    old: np.ndarray,
    settings: PPOSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the PPO loss's gradients. A sample's weight is ratio A, or 0 where it is clipped."""
    _, _, advantages, returns = samples
    log_probabilities, gradient_for = _policy_terms(outputs, samples, settings.ent_coef)
    ratios = np.exp(log_probabilities - old)
    is_unclipped = (ratios - 1) * np.sign(advantages) <= settings.clip_range
    weights = ratios * advantages * is_unclipped
    return gradient_for(weights), _value_gradient(values, returns, settings.vf_coef)


def dqn_gradient(values: np.ndarray, choices: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray]:
    """Return the Huber loss's gradient, whose slope is the error clipped to [-1, 1]."""
    rows, gradient = np.arange(len(choices)), np.zeros(values.shape, values.dtype)
    slopes = np.minimum(np.maximum(values[rows, choices] - targets, -1), 1)
    gradient[rows, choices] = slopes / len(rows)
    return (gradient,)


def _policy_terms(
    outputs: np.ndarray, samples: Samples[np.ndarray], ent_coef: float
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return log pi(a), and the gradient of -mean(w log pi(a) + ent_coef H) as a function of w."""
    actions = samples.actions
    if actions.ndim == 1:
        log_p = log_policy(outputs, samples.masks)
        gradient_for = functools.partial(_softmax_gradient, log_p.T, actions, ent_coef)
        return of_choices(log_p, actions), gradient_for
    gradient_for = functools.partial(_gaussian_gradient, outputs, actions, ent_coef)
    return log_likelihood(outputs, actions, None), gradient_for


def _softmax_gradient(
    log_p: np.ndarray, choices: np.ndarray, ent_coef: float, weights: np.ndarray
) -> np.ndarray:
    """For logits z, d log p[a] / dz = onehot(a) - p, and dH / dz = -p (log p + H)."""
    p = np.exp(log_p)
    entropies = -(p * log_p).sum(axis=0)
    gradient = p * (weights + ent_coef * (log_p + entropies))
    gradient[choices, np.arange(len(choices))] -= weights
    return gradient.T / len(choices)


def _gaussian_gradient(
    outputs: np.ndarray, actions: np.ndarray, ent_coef: float, weights: np.ndarray
) -> np.ndarray:
    """With z = (a - mean) / std, log pi has the slope z / std in the mean, and z^2 - 1 in log(std).

    The entropy has the slope 1 in log(std).
    """
    mean, log_std = gaussian_parts(outputs)
    std, w = np.exp(log_std), weights[:, None]
    z = (actions - mean) / std
    return np.hstack([w * z / std, w * (z * z - 1) + ent_coef]) / -len(actions)


def _value_gradient(values: np.ndarray, returns: np.ndarray, vf_coef: float) -> np.ndarray:
    """Return the gradient of vf_coef mean((R - V(s))^2) in the values."""
    return (values - returns[:, None]) * (2 * vf_coef / len(returns))
