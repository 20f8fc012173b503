"""The compiled engine, for MLPs on a CPU: the forward pass, the backward pass and the optimiser.

At these sizes torch spends several times longer on dispatch than on arithmetic. All weights are
one vector, and a layer is a slice of it: a matrix [inputs, outputs], and then its biases.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from longstride.agents.compiled import compile_method, compiled
from longstride.agents.settings import ADAM_BETAS, RMSPROP_DECAY, NetworkSettings
from longstride.agents.trainer import Arrays, Training
from longstride.seeds import generator

_LINE = 16  # floats in a cache line. Rows that straddle lines take half as long again.
_ZERO, _ONE = np.float32(0), np.float32(1)
_TINY = np.float32(1e-30)  # Averages that decay further become denormal, which is very slow.


class MLP(NamedTuple):
    """Heads that share their inputs and nothing else. It follows the `Network` protocol."""

    weights: np.ndarray
    gradient: np.ndarray
    mean: np.ndarray  # of the recent gradients
    square: np.ndarray  # their mean square
    counters: np.ndarray  # the optimiser's steps, and the last gradient's squared norm
    # For each head and layer: where its weights start, its inputs, its outputs, and where those
    # start among all of a row's activations.
    layers: np.ndarray
    n_log_stds: int  # the last weights, which are outputs as they are
    is_tanh: bool  # or else ReLU
    is_sparse: bool  # An input lists the places that aren't 0, and then their values.
    is_adam: bool  # or else TensorFlow's RMSprop
    epsilon: float
    max_grad_norm: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse
        return _predict(self.weights, self.layers, kind, inputs)

    def act(self, inputs: np.ndarray) -> np.ndarray:
        return self.predict(inputs)

    def put(self, inputs: np.ndarray) -> np.ndarray:
        return inputs

    def forward(self, inputs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse
        return _forward(self.weights, self.layers, kind, _rows_of(inputs, rows))

    def backward(self, tape: Any, slopes: np.ndarray) -> None:
        _backward(self, tape[0], tape[1], slopes)

    def descend(self, rate: float) -> None:
        _descend(self, rate)

    def is_finite(self) -> bool:
        return math.isfinite(self.counters[1])

    def frozen_copy(self) -> "MLP":
        [weights] = _aligned_rows(1, len(self.weights))
        weights[:] = self.weights
        return self._replace(weights=weights)

    def arrays(self) -> Arrays:
        return {name: view.copy() for name, view in self.views(self.weights)}

    def optimizer_state(self) -> Arrays:
        return {
            "optimizer.mean": self.mean,
            "optimizer.square": self.square,
            "optimizer.steps": self.counters[:1],
        }

    def load(self, arrays: Arrays) -> None:
        for name, view in self.views(self.weights):
            view[:] = arrays[name]
        for name, view in self.optimizer_state().items():
            view[:] = arrays.get(name, view)

    def views(self, vector: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each part of the weights or of their gradient, with its name and shape in torch."""
        names = ["network.policy", "network.value"] if len(self.layers) == 2 else ["1"]
        for name, head in zip(names, self.layers.tolist(), strict=True):
            for depth, (start, inputs, outputs, _) in enumerate(head):
                block = vector[start : start + (inputs + 1) * outputs].reshape(-1, outputs)
                yield f"{name}.{2 * depth}.weight", block[:-1].T
                yield f"{name}.{2 * depth}.bias", block[-1]
        if self.n_log_stds:
            yield "network.policy.log_std", vector[-self.n_log_stds :]


for _method in (MLP.predict, MLP.forward, MLP.backward, MLP.descend):
    compile_method(MLP, _method)


def new_mlp(training: Training[NetworkSettings], is_actor_critic: bool) -> MLP:
    """Start as Stable-Baselines3 does: orthogonal for an actor-critic, and uniform for Q-values."""
    settings, rng = training.settings, generator(training.seed, "weights")
    n_policy = training.n_choices + training.n_dimensions
    heads = [(n_policy, 0.01), (1, 1.0)] if is_actor_critic else [(n_policy, 0.0)]
    blocks, layers, start, column = [], [], 0, 0
    for n_outputs, last_gain in heads:
        sizes = [training.layout.shape[0], *settings.net_arch, n_outputs]
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            if is_actor_critic:
                gain = last_gain if depth == len(settings.net_arch) else math.sqrt(2)
                blocks += [gain * _orthogonal(inputs, outputs, rng).ravel(), np.zeros(outputs)]
            else:
                blocks.append(rng.uniform(-1, 1, (inputs + 1) * outputs) / math.sqrt(inputs))
            layers.append((start, inputs, outputs, column))
            blocks.append(np.zeros(-(inputs + 1) * outputs % _LINE))
            start, column = sum(map(len, blocks)), column + outputs
    weights, gradient, mean, square = _aligned_rows(4, start + training.n_dimensions)
    weights[:start] = np.concatenate(blocks)
    if is_actor_critic:
        at, inputs, outputs, _ = layers[len(settings.net_arch)]
        weights[at + inputs * outputs :][: training.n_choices] = training.log_prior
    if settings.optimizer == "rmsprop":
        square[:] = 1  # as in TensorFlow, which keeps the first steps small
    return MLP(
        weights,
        gradient,
        mean,
        square,
        np.zeros(2),
        np.array(layers, np.int64).reshape(len(heads), -1, 4),
        training.n_dimensions,
        is_tanh=is_actor_critic,
        is_sparse=training.n_marks > 0,
        is_adam=settings.optimizer == "adam",
        epsilon=float(settings.optimizer_eps),
        max_grad_norm=float(settings.max_grad_norm),
    )


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T


def _aligned_rows(count: int, size: int) -> list[np.ndarray]:
    rooms = (np.zeros(size + _LINE, np.float32) for _ in range(count))
    return [room[-room.ctypes.data // 4 % _LINE :][:size] for room in rooms]


def _lambert_fraction(terms: int) -> list[tuple[np.float32, ...]]:
    """Return P and Q, highest power first, for tanh(x) = x P(x^2) / Q(x^2).

    They are the first terms of tanh(x) = x / (1 + x^2 / (3 + x^2 / (5 + ...))).
    """
    p, q = Polynomial([0]), Polynomial([1])
    for odd in range(2 * terms - 1, 0, -2):
        p, q = q, odd * q + Polynomial([0, 1]) * p
    return [tuple((each.coef[::-1] / q.coef[0]).astype(np.float32)) for each in (p, q)]


_P, _Q = _lambert_fraction(13)
_SATURATED = np.float32(8)


@compiled
def _activate(x: np.ndarray, is_tanh: bool) -> None:
    """The library's tanh takes one number at a time. This one is within 1e-6, on many at once."""
    if not is_tanh:
        for i in range(len(x)):
            x[i] = _ZERO if x[i] < _ZERO else x[i]
        return
    for i in range(len(x)):
        z = _SATURATED if x[i] > _SATURATED else x[i]
        z = -_SATURATED if z < -_SATURATED else z
        square, p, q = z * z, _P[0], _Q[0]
        for k in range(1, len(_P)):
            p, q = p * square + _P[k], q * square + _Q[k]
        x[i] = z * p / q


@compiled
def _matrix(vector: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return vector[start : start + rows * columns].reshape(rows, columns)


@compiled
def _rows_of(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    x = np.empty((len(rows), inputs.shape[1]), np.float32)
    for i in range(len(rows)):
        for j in range(inputs.shape[1]):
            x[i, j] = inputs[rows[i], j]
    return x


@compiled
def _forward(
    weights: np.ndarray, layers: np.ndarray, kind: tuple[int, bool, bool], inputs: np.ndarray
) -> tuple[np.ndarray, Any]:
    n, (n_heads, depth, _), (n_log_stds, is_tanh, is_sparse) = len(inputs), layers.shape, kind
    activations = np.empty(n * (layers[-1, -1, 2] + layers[-1, -1, 3]), np.float32)
    n_outputs = layers[0, -1, 2] + n_heads - 1
    outputs, filled = np.empty((n, n_outputs + n_log_stds), np.float32), 0
    if is_sparse:
        inputs = _changes(inputs)
    for head in range(n_heads):
        x = inputs
        for layer in range(depth):
            start, n_in, n_out, column = layers[head, layer]
            w, y = _matrix(weights, start, n_in, n_out), _matrix(activations, n * column, n, n_out)
            if is_sparse and layer == 0:
                _sum_rows(x, w, y)
            else:
                np.dot(x, w, y)
            bias = weights[start + n_in * n_out :]
            for i in range(n):
                for j in range(n_out):
                    y[i, j] += bias[j]
            if layer < depth - 1:
                _activate(activations[n * column : n * (column + n_out)], is_tanh)
            x = y
        for i in range(n):
            for j in range(x.shape[1]):
                outputs[i, filled + j] = x[i, j]
        filled += x.shape[1]
    for i in range(n):
        for j in range(n_log_stds):
            outputs[i, filled + j] = weights[j - n_log_stds]
    return outputs, (inputs, activations)


@compiled
def _predict(
    weights: np.ndarray, layers: np.ndarray, kind: tuple[int, bool, bool], inputs: np.ndarray
) -> np.ndarray:
    return _forward(weights, layers, kind, inputs)[0]


@compiled
def _backward(net: MLP, inputs: np.ndarray, activations: np.ndarray, slopes: np.ndarray) -> None:
    """For y = x W + b and dL/dy = D:  dL/dW = x' D,  dL/db = the sum of D's rows,  dL/dx = D W'."""
    n, gradient, used = len(slopes), net.gradient, 0
    for head in range(len(net.layers)):
        d = np.empty((n, net.layers[head, -1, 2]), np.float32)
        for i in range(n):
            for j in range(d.shape[1]):
                d[i, j] = slopes[i, used + j]
        used += d.shape[1]
        for layer in range(net.layers.shape[1] - 1, -1, -1):
            start, n_in, n_out, column = net.layers[head, layer]
            x = _matrix(activations, n * (column - n_in), n, n_in) if layer else inputs
            of_weights = _matrix(gradient, start, n_in, n_out)
            of_bias = gradient[start + n_in * n_out : start + (n_in + 1) * n_out]
            _sum_columns(d, 0, of_bias)
            if net.is_sparse and layer == 0:
                _spread_rows(x, d, of_bias, of_weights)
            else:
                np.dot(x.T, d, of_weights)
            if layer:
                below = np.empty((n, n_in), np.float32)
                np.dot(d, _matrix(net.weights, start, n_in, n_out).T, below)
                _through_activation(below.reshape(-1), x.reshape(-1), net.is_tanh)
                d = below
    _sum_columns(slopes, used, gradient[len(gradient) - net.n_log_stds :])


@compiled
def _through_activation(slopes: np.ndarray, y: np.ndarray, is_tanh: bool) -> None:
    for i in range(len(y)):
        slopes[i] *= _ONE - y[i] * y[i] if is_tanh else _ONE if y[i] > _ZERO else _ZERO


@compiled
def _sum_columns(matrix: np.ndarray, first: int, sums: np.ndarray) -> None:
    sums[:] = 0
    for i in range(len(matrix)):
        row = matrix[i, first:]
        for j in range(len(sums)):
            sums[j] += row[j]


@compiled
def _changes(marks: np.ndarray) -> np.ndarray:
    """Return sparse inputs as the first one, and each other's changes to it.

    Views of a grid share most of their marks, so this leaves far fewer rows to sum. Each entry is
    an input's number, a place and its value, and the place and value that those replace.
    """
    count = marks.shape[1] // 2
    changes, differing = np.empty((len(marks) * count, 5), np.float32), np.empty(count, np.uint32)
    first_places, first_values, size = marks[0, :count], marks[0, count:], 0
    for i in range(len(marks)):
        places, values, n = marks[i, :count], marks[i, count:], np.uint32(0)
        for k in range(count):  # It has no branch, which would be guessed wrongly too often.
            differing[n] = k
            n += np.uint32(
                (i == 0) | (places[k] != first_places[k]) | (values[k] != first_values[k])
            )
        for m in range(n):
            k, change = differing[m], changes[size + m]
            change[0], change[1], change[2] = i, places[k], values[k]
            change[3], change[4] = first_places[k], first_values[k] if i else 0
        size += int(n)
    return changes[:size]


@compiled
def _sum_rows(changes: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    """Set y = x W for a sparse x, by summing the rows of W that it marks."""
    y[:] = 0
    for c in range(len(changes)):
        total, value, old_value = y[np.uint32(changes[c, 0])], changes[c, 2], changes[c, 4]
        row, old_row = w[np.uint32(changes[c, 1])], w[np.uint32(changes[c, 3])]
        for j in range(len(total)):
            total[j] += value * row[j] - old_value * old_row[j]
    first = y[0]
    for i in range(1, len(y)):
        total = y[i]
        for j in range(len(total)):
            total[j] += first[j]


@compiled
def _spread_rows(
    changes: np.ndarray, d: np.ndarray, total: np.ndarray, gradient: np.ndarray
) -> None:
    """Set the gradient to x' D for a sparse x. `total` is the sum of D's rows."""
    gradient[:] = 0
    for c in range(len(changes)):
        own = d[np.uint32(changes[c, 0])] if changes[c, 0] else total
        row, old_row = gradient[np.uint32(changes[c, 1])], gradient[np.uint32(changes[c, 3])]
        value, old_value = changes[c, 2], changes[c, 4]
        for j in range(len(own)):
            row[j] += value * own[j]
        for j in range(len(own)):
            old_row[j] -= old_value * own[j]


@compiled
def _descend(net: MLP, rate: float) -> None:
    weights, gradient, mean, square = net.weights, net.gradient, net.mean, net.square
    net.counters[0] += 1
    net.counters[1] = np.dot(gradient, gradient)
    clip = np.float32(min(1.0, net.max_grad_norm / (math.sqrt(net.counters[1]) + 1e-6)))
    epsilon = np.float32(net.epsilon)
    if not net.is_adam:
        decay, step = np.float32(RMSPROP_DECAY), np.float32(rate)
        for i in range(len(weights)):
            g = clip * gradient[i]
            square[i] = decay * square[i] + (_ONE - decay) * g * g + _TINY
            weights[i] -= step * g / np.sqrt(square[i] + epsilon)
        return
    first, second = ADAM_BETAS
    # Both averages start at 0, which these two factors make up for.
    step = np.float32(rate / (1 - first ** net.counters[0]))
    spread = np.float32((1 - second ** net.counters[0]) ** -0.5)
    to_mean, to_square = np.float32(1 - first), np.float32(1 - second)
    for i in range(len(weights)):
        g = clip * gradient[i]
        m = mean[i] + to_mean * (g - mean[i])
        mean[i] = m = _ZERO if abs(m) < _TINY else m
        square[i] = v = square[i] + to_square * (g * g + _TINY - square[i])
        weights[i] -= step * m / (spread * np.sqrt(v) + epsilon)
