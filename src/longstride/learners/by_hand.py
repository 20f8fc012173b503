"""Small MLPs on a CPU, run and differentiated in NumPy.

At these sizes torch spends several times longer on dispatch than on arithmetic. The arrays here
are views of the torch network's own weights and gradients, so there is one network and one
optimiser. The losses are defined in torch, and tests hold these gradients equal to autograd's.
"""

import numpy as np
from torch import nn


def applies(trunk: nn.Module, device: str) -> bool:
    """Whether a network is only its MLP heads, and on the CPU."""
    return isinstance(trunk, nn.Identity) and device == "cpu"


class NumpyMLP:
    """A view of a `networks.mlp`. Make it after the optimiser, which moves the weights."""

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

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self._inputs = [x]
        for weight, bias in self._weights[:-1]:
            x = x.dot(weight)
            x += bias
            self._inputs.append(np.tanh(x, out=x) if self._is_tanh else np.maximum(x, 0, out=x))
        weight, bias = self._weights[-1]
        return x.dot(weight) + bias

    def backward(self, gradient: np.ndarray) -> None:
        """Set the weights' gradients, given the loss's gradient at the latest call's output."""
        ones = np.ones(len(gradient), dtype=np.float32)
        for layer in reversed(range(len(self._weights))):
            x = self._inputs[layer]
            of_weight, of_bias = self._gradients[layer]
            np.dot(gradient.T, x, out=of_weight)
            np.dot(ones, gradient, out=of_bias)
            if layer:
                gradient = gradient.dot(self._weights[layer][0].T)
                gradient *= 1 - x * x if self._is_tanh else x > 0


def log_softmax(logits: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Log-probabilities as [choices, n], where NumPy sums over a few choices far more quickly."""
    logits = (logits if masks is None else np.where(masks, logits, -1e8)).T.copy()
    logits -= logits.max(axis=0)
    logits -= np.log(np.exp(logits).sum(axis=0))
    return logits


def policy_gradient(
    log_probabilities: np.ndarray, choices: np.ndarray, weights: np.ndarray, ent_coef: float
) -> np.ndarray:
    """The gradient of -mean(w log p[choice] + ent_coef H) at the logits, as [n, choices].

    With p the softmax, d log p[a] / dz = onehot(a) - p, and dH / dz = -p (log p + H).
    """
    p = np.exp(log_probabilities)
    entropies = -(p * log_probabilities).sum(axis=0)
    gradient = p * (weights + ent_coef * (log_probabilities + entropies))
    gradient[choices, np.arange(len(choices))] -= weights
    return gradient.T / len(choices)
