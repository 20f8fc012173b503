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

from longstride.agents.architecture import Architecture
from longstride.agents.compiled import compile_methods, compiled
from longstride.agents.settings import ADAM_BETAS, RMSPROP_DECAY, NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig
from longstride.seeds import generator

_LINE = 16  # floats in a cache line. Rows that straddle lines take half as long again.
_MANY = 128  # inputs, from which it pays to skip those that are 0
_ZERO, _ONE, _LOWEST = np.float32(0), np.float32(1), np.float32(-np.inf)
_TINY = np.float32(1e-30)  # Averages that decay further become denormal, which is very slow.

_Kind = tuple[int, bool, bool, bool]  # an MLP's n_log_stds, is_tanh, is_sparse and skips_zeros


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
    names: np.ndarray  # of the heads, as bytes, because compiled code is slow to take in text
    n_actions_in: int  # the last inputs
    n_log_stds: int  # the last weights, which are outputs as they are
    is_tanh: bool  # or else ReLU
    is_sparse: bool  # An input lists the places that aren't 0, and then their values.
    skips_zeros: bool  # Inputs come whole, but most are 0, so the first layer sums rows too.
    is_adam: bool  # or else TensorFlow's RMSprop
    epsilon: float
    max_grad_norm: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        return _predict(self.weights, self.layers, kind, inputs)

    def act(self, inputs: np.ndarray) -> np.ndarray:
        return self.predict(inputs)

    def put(self, inputs: np.ndarray) -> np.ndarray:
        return inputs

    def forward(self, inputs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        return _forward(self.weights, self.layers, kind, _rows_of(inputs, rows))

    def criticize(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Any]:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        joined = _joined(inputs, actions, self.layers[0, 0, 1], self.is_sparse)
        return _forward(self.weights, self.layers, kind, joined)

    def backward(self, tape: Any, gradients: np.ndarray) -> None:
        _backward(self, tape[0], tape[1], gradients)

    def action_gradients(self, tape: Any, gradients: np.ndarray) -> np.ndarray:
        return _action_gradients(self, tape[1], gradients)

    def optimizer_step(self, rate: float) -> None:
        _optimizer_step(self, rate)

    def is_finite(self) -> bool:
        return math.isfinite(self.counters[1])

    def frozen_copy(self) -> "MLP":
        [weights] = _aligned_rows(1, len(self.weights))
        weights[:] = self.weights
        return self._replace(weights=weights)

    def follow(self, other: "MLP", share: float) -> None:
        _follow(self.weights, other.weights, share)

    def arrays(self) -> Arrays:
        return {name: view.copy() for name, view in self.views(self.weights)}

    def optimizer_state(self) -> Arrays:
        return {name: view.copy() for name, view in self._optimizer_views()}

    def load(self, arrays: Arrays) -> None:
        for name, view in self.views(self.weights):
            view[:] = arrays[name]
        for name, view in self._optimizer_views():
            view[...] = arrays.get(name, view)

    def views(self, vector: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each part of the weights or of their gradient, with its name and shape in torch."""
        names = self.names.tobytes().decode().split()
        for name, head in zip(names, self.layers.tolist(), strict=True):
            for depth, (start, inputs, outputs, _) in enumerate(head):
                block = vector[start : start + (inputs + 1) * outputs].reshape(-1, outputs)
                yield f"{name}.{2 * depth}.weight", block[:-1].T
                yield f"{name}.{2 * depth}.bias", block[-1]
        if self.n_log_stds:
            yield f"{names[0]}.log_std", vector[-self.n_log_stds :]

    def _optimizer_views(self) -> Iterator[tuple[str, np.ndarray]]:
        for average, vector in ("mean", self.mean), ("square", self.square):
            for name, view in self.views(vector):
                yield f"optimizer.{average}.{name}", view
        first_head = self.names.tobytes().decode().split()[0]
        yield f"optimizer.steps.{first_head}", self.counters[:1].reshape(())


compile_methods(
    MLP,
    MLP.predict,
    MLP.put,
    MLP.forward,
    MLP.criticize,
    MLP.backward,
    MLP.action_gradients,
    MLP.optimizer_step,
    MLP.follow,
)


def new_mlp(config: RunConfig[NetworkSettings], architecture: Architecture) -> MLP:
    """Build the architecture with the settings' hidden layers, and draw its first weights."""
    settings, heads = config.settings, architecture.heads
    rng = generator(config.seed, f"weights of {heads[0].name}")
    n_inputs = math.prod(config.layout.shape) + architecture.n_actions_in
    blocks, layers, start, column = [], [], 0, 0
    for head in heads:
        sizes = [n_inputs, *settings.net_arch, head.n_outputs]
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            is_last = depth == len(settings.net_arch)
            if architecture.is_orthogonal:
                gain = head.last_gain if is_last else math.sqrt(2)
                block = np.vstack([gain * _orthogonal(inputs, outputs, rng), np.zeros(outputs)])
            else:
                block = rng.uniform(-1, 1, (inputs + 1, outputs)) / math.sqrt(inputs)
            if is_last:
                block[-1, : len(head.first_biases)] = head.first_biases
            layers.append((start, inputs, outputs, column))
            blocks += [block.ravel(), np.zeros(-block.size % _LINE)]
            start, column = sum(map(len, blocks)), column + outputs
    weights, gradient, mean, square = _aligned_rows(4, start + architecture.n_log_stds)
    weights[:start] = np.concatenate(blocks)
    if settings.optimizer == "rmsprop":
        square[:] = 1  # as in TensorFlow, which keeps the first steps small
    return MLP(
        weights,
        gradient,
        mean,
        square,
        counters=np.zeros(2),
        layers=np.array(layers, np.int64).reshape(len(heads), -1, 4),
        names=np.array([*" ".join(head.name for head in heads).encode()], np.uint8),
        n_actions_in=int(architecture.n_actions_in),
        n_log_stds=int(architecture.n_log_stds),
        is_tanh=architecture.activation == "tanh",
        is_sparse=config.n_nonzero > 0,
        skips_zeros=config.layout.is_binary and not settings.normalize and n_inputs >= _MANY,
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
def _tanh(x: np.ndarray) -> None:
    """The library's tanh takes one number at a time. This one is within 1e-6, on many at once."""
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
def _joined(inputs: np.ndarray, actions: np.ndarray, size: int, is_sparse: bool) -> np.ndarray:
    """Append the actions to the inputs, which makes them `size` long when they are dense."""
    n, n_actions = actions.shape
    count = inputs.shape[1] // 2 if is_sparse else inputs.shape[1]
    joined = np.empty((n, (count + n_actions) * (2 if is_sparse else 1)), np.float32)
    values = count + n_actions if is_sparse else 0  # the column at which they start
    for i in range(n):
        for j in range(count):
            joined[i, values + j] = inputs[i, inputs.shape[1] - count + j]
        for j in range(n_actions):
            joined[i, values + count + j] = actions[i, j]
        for j in range(values):
            joined[i, j] = inputs[i, j] if j < count else size - values + j
    return joined


@compiled
def _forward(
    weights: np.ndarray, layers: np.ndarray, kind: _Kind, inputs: np.ndarray
) -> tuple[np.ndarray, Any]:
    n, (n_heads, depth, _) = len(inputs), layers.shape
    n_log_stds, is_tanh, is_sparse, skips_zeros = kind
    activations = np.empty(n * (layers[-1, -1, 2] + layers[-1, -1, 3]), np.float32)
    n_outputs = 0
    for head in range(n_heads):
        n_outputs += layers[head, -1, 2]
    outputs, filled = np.empty((n, n_outputs + n_log_stds), np.float32), 0
    if is_sparse:
        inputs = _changes(inputs)
    elif skips_zeros:
        inputs = _changes_of_whole_rows(inputs)
    for head in range(n_heads):
        x = inputs
        for layer in range(depth):
            start, n_in, n_out, column = layers[head, layer]
            w, y = _matrix(weights, start, n_in, n_out), _matrix(activations, n * column, n, n_out)
            if (is_sparse or skips_zeros) and layer == 0:
                _sum_rows(x, w, y)
            else:
                np.dot(x, w, y)
            bias = weights[start + n_in * n_out :]
            is_hidden = layer < depth - 1
            floor = _ZERO if is_hidden and not is_tanh else _LOWEST  # A floor of 0 is a ReLU.
            for i in range(n):
                for j in range(n_out):
                    total = y[i, j] + bias[j]
                    y[i, j] = floor if total < floor else total
            if is_hidden and is_tanh:
                _tanh(activations[n * column : n * (column + n_out)])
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
    weights: np.ndarray, layers: np.ndarray, kind: _Kind, inputs: np.ndarray
) -> np.ndarray:
    return _forward(weights, layers, kind, inputs)[0]


@compiled
def _copy_columns(matrix: np.ndarray, first: int, count: int) -> np.ndarray:
    """Return some columns as a contiguous matrix, which is what a matrix product needs."""
    columns = np.empty((len(matrix), count), np.float32)
    for i in range(len(matrix)):
        for j in range(count):
            columns[i, j] = matrix[i, first + j]
    return columns


@compiled
def _backward(net: MLP, inputs: np.ndarray, activations: np.ndarray, gradients: np.ndarray) -> None:
    """For y = x W + b and dL/dy = D:  dL/dW = x' D,  dL/db = the sum of D's rows,  dL/dx = D W'."""
    n, gradient, used = len(gradients), net.gradient, 0
    for head in range(len(net.layers)):
        d = _copy_columns(gradients, used, net.layers[head, -1, 2])
        used += d.shape[1]
        for layer in range(net.layers.shape[1] - 1, -1, -1):
            start, n_in, n_out, column = net.layers[head, layer]
            x = _matrix(activations, n * (column - n_in), n, n_in) if layer else inputs
            of_weights = _matrix(gradient, start, n_in, n_out)
            of_bias = gradient[start + n_in * n_out : start + (n_in + 1) * n_out]
            _sum_columns(d, 0, of_bias)
            if (net.is_sparse or net.skips_zeros) and layer == 0:
                _spread_rows(x, d, of_bias, of_weights)
            else:
                np.dot(x.T, d, of_weights)
            if layer:
                below = np.empty((n, n_in), np.float32)
                np.dot(d, _matrix(net.weights, start, n_in, n_out).T, below)
                _through_activation(below.reshape(-1), x.reshape(-1), net.is_tanh)
                d = below
    _sum_columns(gradients, used, gradient[len(gradient) - net.n_log_stds :])


@compiled
def _action_gradients(net: MLP, activations: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Go back through each head as `_backward` does, but on to the inputs, and past the weights."""
    n, used = len(gradients), 0
    of_actions = np.zeros((n, net.n_actions_in), np.float32)
    for head in range(len(net.layers)):
        d = _copy_columns(gradients, used, net.layers[head, -1, 2])
        used += d.shape[1]
        for layer in range(net.layers.shape[1] - 1, -1, -1):
            start, n_in, n_out, column = net.layers[head, layer]
            skipped = 0 if layer else n_in - net.n_actions_in
            w = _matrix(net.weights, start + skipped * n_out, n_in - skipped, n_out)
            below = np.empty((n, n_in - skipped), np.float32)
            np.dot(d, w.T, below)
            if layer:
                x = activations[n * (column - n_in) : n * column]
                _through_activation(below.reshape(-1), x, net.is_tanh)
            d = below
        for i in range(n):
            for j in range(net.n_actions_in):
                of_actions[i, j] += d[i, j]
    return of_actions


@compiled
def _follow(weights: np.ndarray, others: np.ndarray, share: float) -> None:
    step = np.float32(share)
    for i in range(len(weights)):
        weights[i] += step * (others[i] - weights[i])


@compiled
def _through_activation(gradients: np.ndarray, y: np.ndarray, is_tanh: bool) -> None:
    for i in range(len(y)):
        gradients[i] *= _ONE - y[i] * y[i] if is_tanh else _ONE if y[i] > _ZERO else _ZERO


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
def _changes_of_whole_rows(rows: np.ndarray) -> np.ndarray:
    """Return what `_changes` does, for inputs that are whole rows and not lists of places."""
    n, width = rows.shape
    first, count = rows[0], np.count_nonzero(rows[0])
    for i in range(1, n):
        for j in range(width):
            count += rows[i, j] != first[j]
    changes, size = np.zeros((count, 5), np.float32), 0
    differing, before = np.empty(width + 1, np.uint32), np.zeros(width, np.float32)
    for i in range(n):
        row, found = rows[i], np.uint32(0)
        for j in range(width):
            differing[found] = j
            found += np.uint32(row[j] != before[j])
        for j in differing[:found]:
            changes[size, 0], changes[size, 1], changes[size, 2] = i, j, row[j] - before[j]
            size += 1
        before = first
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
        if old_value != 0:
            for j in range(len(own)):
                old_row[j] -= old_value * own[j]


@compiled
def _optimizer_step(net: MLP, rate: float) -> None:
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
