"""The compiled engine, for MLPs on a CPU: the forward pass, the backward pass and the optimiser.

At these sizes torch spends several times longer on dispatch than on arithmetic. All weights are one
vector, and a layer is a slice of it: a matrix [inputs, outputs], and then its biases. The
activations of a minibatch are also one vector, with a matrix [rows, outputs] for each layer.

Inputs that are mostly 0, such as one-hot codes, take a shortcut in the first layer. They are turned
into a short list of differences from the minibatch's first input, and the layer adds up only the
rows of its matrix that the list names.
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

_LINE = 16  # the floats in a cache line. Rows that straddle lines take 1.5 times as long.
_SKIP_ZEROS_FROM = 128  # the number of binary inputs from which it pays to skip the zeros
_ZERO, _ONE, _LOWEST = np.float32(0), np.float32(1), np.float32(-np.inf)
_TINY = np.float32(1e-30)  # the floor of the optimiser's averages, as denormals are very slow

_Kind = tuple[int, bool, bool, bool]  # an MLP's n_log_stds, is_tanh, is_sparse and skips_zeros


class MLP(NamedTuple):
    """A network of independent MLP heads on the same inputs, with its optimiser's state.

    The `Network` protocol describes the methods. It is a named tuple of arrays and numbers so that
    compiled code can take it as an argument.
    """

    weights: np.ndarray
    gradient: np.ndarray
    mean: np.ndarray  # the optimiser's moving average of the gradient
    square: np.ndarray  # the optimiser's moving average of the squared gradient
    counters: np.ndarray  # the optimiser's steps, and the last gradient's squared norm
    # The shape is [heads, layers, 4]. A layer has the offset of its weights, its numbers of inputs
    # and of outputs, and the offset of its outputs among one row's activations.
    layers: np.ndarray
    names: np.ndarray  # the heads' names as bytes, since passing text to compiled code is slow
    n_actions_in: int  # how many of the last inputs are a critic's actions
    n_log_stds: int  # how many of the last weights are log(std), and are copied to the outputs
    is_tanh: bool  # The activation is tanh, or else ReLU.
    is_sparse: bool  # An input lists the indices of its non-zero features, and then their values.
    skips_zeros: bool  # Inputs are dense but mostly 0, so they take the sparse shortcut too.
    is_adam: bool  # The optimiser is Adam, or else TensorFlow's RMSprop.
    epsilon: float
    max_grad_norm: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        return _predict(self.weights, self.layers, kind, inputs)

    def act(self, inputs: np.ndarray) -> np.ndarray:
        return self.predict(inputs)

    def to_device(self, inputs: np.ndarray) -> np.ndarray:
        return inputs

    def forward(self, inputs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        return _forward(self.weights, self.layers, kind, _rows_of(inputs, rows))

    def forward_critic(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Any]:
        kind = self.n_log_stds, self.is_tanh, self.is_sparse, self.skips_zeros
        joined = _append_actions(inputs, actions, self.layers[0, 0, 1], self.is_sparse)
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

    def soft_update(self, other: "MLP", tau: float) -> None:
        _soft_update(self.weights, other.weights, tau)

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
        """Yield the name and a view of each parameter in `vector`, named and shaped as in torch.

        `vector` is the weights, or anything that is laid out like them, such as their gradient.
        """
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
    MLP.to_device,
    MLP.forward,
    MLP.forward_critic,
    MLP.backward,
    MLP.action_gradients,
    MLP.optimizer_step,
    MLP.soft_update,
)


def new_mlp(config: RunConfig[NetworkSettings], architecture: Architecture) -> MLP:
    """Build a compiled MLP for the architecture and the setting `net_arch`, with seeded weights."""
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
            padding = np.zeros(-block.size % _LINE)  # The next layer starts on a cache line.
            blocks += [block.ravel(), padding]
            start, column = sum(map(len, blocks)), column + outputs
    weights, gradient, mean, square = _aligned_rows(4, start + architecture.n_log_stds)
    weights[:start] = np.concatenate(blocks)
    if settings.optimizer == "rmsprop":
        square[:] = 1  # TensorFlow starts this average at 1, which keeps the first steps small.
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
        skips_zeros=config.layout.is_binary
        and not settings.normalize
        and n_inputs >= _SKIP_ZEROS_FROM,
        is_adam=settings.optimizer == "adam",
        epsilon=float(settings.optimizer_eps),
        max_grad_norm=float(settings.max_grad_norm),
    )


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random matrix with orthonormal columns, or orthonormal rows if it is wide."""
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T


def _aligned_rows(count: int, size: int) -> list[np.ndarray]:
    """Return `count` float32 vectors of `size` zeros, each of which starts on a cache line."""
    vectors = []
    for _ in range(count):
        padded = np.zeros(size + _LINE, np.float32)
        start = -padded.ctypes.data // padded.itemsize % _LINE
        vectors.append(padded[start : start + size])
    return vectors


def _lambert_fraction(terms: int) -> list[tuple[np.float32, ...]]:
    """Return the coefficients of P and Q, highest power first, in tanh(x) ~ x P(x^2) / Q(x^2).

    The ratio is the first terms of the continued fraction x / (1 + x^2 / (3 + x^2 / (5 + ...))).
    """
    p, q = Polynomial([0]), Polynomial([1])
    for odd in range(2 * terms - 1, 0, -2):
        p, q = q, odd * q + Polynomial([0, 1]) * p
    return [tuple((each.coef[::-1] / q.coef[0]).astype(np.float32)) for each in (p, q)]


_P, _Q = _lambert_fraction(13)
_SATURATED = np.float32(8)  # Beyond this, tanh is within 1e-6 of 1.


@compiled
def _tanh(x: np.ndarray) -> None:
    """Replace each element of a vector by its tanh, to within 1e-6.

    This rational approximation compiles to SIMD code, while the C library's tanh takes one number
    at a time.
    """
    for i in range(len(x)):
        z = _SATURATED if x[i] > _SATURATED else x[i]
        z = -_SATURATED if z < -_SATURATED else z
        square, p, q = z * z, _P[0], _Q[0]
        for k in range(1, len(_P)):
            p, q = p * square + _P[k], q * square + _Q[k]
        x[i] = z * p / q


@compiled
def _matrix(vector: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    """Return a view of the vector from `start` on, as a matrix [rows, columns]."""
    return vector[start : start + rows * columns].reshape(rows, columns)


@compiled
def _rows_of(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `inputs[rows]` as a new float32 matrix."""
    x = np.empty((len(rows), inputs.shape[1]), np.float32)
    for i in range(len(rows)):
        for j in range(inputs.shape[1]):
            x[i, j] = inputs[rows[i], j]
    return x


@compiled
def _append_actions(
    inputs: np.ndarray, actions: np.ndarray, size: int, is_sparse: bool
) -> np.ndarray:
    """Return a critic's inputs, which are each observation followed by its action.

    Sparse inputs stay sparse: the actions' indices join the list of indices, and the actions join
    the values. `size` is the length that a result would have as a dense vector.
    """
    n, n_actions = actions.shape
    count = inputs.shape[1] // 2 if is_sparse else inputs.shape[1]
    joined = np.empty((n, (count + n_actions) * (2 if is_sparse else 1)), np.float32)
    offset = count + n_actions if is_sparse else 0  # the column at which the values start
    for i in range(n):
        for j in range(count):
            joined[i, offset + j] = inputs[i, inputs.shape[1] - count + j]
        for j in range(n_actions):
            joined[i, offset + count + j] = actions[i, j]
        for j in range(offset):
            joined[i, j] = inputs[i, j] if j < count else size - offset + j
    return joined


@compiled
def _forward(
    weights: np.ndarray, layers: np.ndarray, kind: _Kind, inputs: np.ndarray
) -> tuple[np.ndarray, Any]:
    """Run every head on the inputs, and return the outputs and the tape for `_backward`.

    The tape is the inputs, as the first layer took them, and the activations of all layers.
    """
    n, (n_heads, depth, _) = len(inputs), layers.shape
    n_log_stds, is_tanh, is_sparse, skips_zeros = kind
    activations = np.empty(n * (layers[-1, -1, 2] + layers[-1, -1, 3]), np.float32)
    n_outputs = 0
    for head in range(n_heads):
        n_outputs += layers[head, -1, 2]
    outputs, filled = np.empty((n, n_outputs + n_log_stds), np.float32), 0
    if is_sparse:
        inputs = _sparse_differences(inputs)
    elif skips_zeros:
        inputs = _dense_differences(inputs)
    for head in range(n_heads):
        x = inputs
        for layer in range(depth):
            start, n_in, n_out, column = layers[head, layer]
            w, y = _matrix(weights, start, n_in, n_out), _matrix(activations, n * column, n, n_out)
            if (is_sparse or skips_zeros) and layer == 0:
                _sparse_product(x, w, y)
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
    """Backpropagate the `gradients` with respect to the outputs, and store them in `net.gradient`.

    For a layer y = x W + b with dL/dy = D, and with ' for the transpose:

        dL/dW = x' D,    dL/db = the sum of D's rows,    dL/dx = D W'
    """
    n, gradient, used = len(gradients), net.gradient, 0
    for head in range(len(net.layers)):
        d = _copy_columns(gradients, used, net.layers[head, -1, 2])
        used += d.shape[1]
        for layer in range(net.layers.shape[1] - 1, -1, -1):
            start, n_in, n_out, column = net.layers[head, layer]
            x = _matrix(activations, n * (column - n_in), n, n_in) if layer else inputs
            weight_gradient = _matrix(gradient, start, n_in, n_out)
            bias_gradient = gradient[start + n_in * n_out : start + (n_in + 1) * n_out]
            _sum_columns(d, 0, bias_gradient)
            if (net.is_sparse or net.skips_zeros) and layer == 0:
                _sparse_weight_gradient(x, d, bias_gradient, weight_gradient)
            else:
                np.dot(x.T, d, weight_gradient)
            if layer:
                d_inputs = np.empty((n, n_in), np.float32)
                np.dot(d, _matrix(net.weights, start, n_in, n_out).T, d_inputs)
                _through_activation(d_inputs.reshape(-1), x.reshape(-1), net.is_tanh)
                d = d_inputs
    _sum_columns(gradients, used, gradient[len(gradient) - net.n_log_stds :])


@compiled
def _action_gradients(net: MLP, activations: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the loss's gradient with respect to a critic's input actions, summed over its heads.

    This backpropagates as `_backward` does, but continues to the inputs, and computes no gradient
    for the weights.
    """
    n, used = len(gradients), 0
    d_actions = np.zeros((n, net.n_actions_in), np.float32)
    for head in range(len(net.layers)):
        d = _copy_columns(gradients, used, net.layers[head, -1, 2])
        used += d.shape[1]
        for layer in range(net.layers.shape[1] - 1, -1, -1):
            start, n_in, n_out, column = net.layers[head, layer]
            skipped = 0 if layer else n_in - net.n_actions_in
            w = _matrix(net.weights, start + skipped * n_out, n_in - skipped, n_out)
            d_inputs = np.empty((n, n_in - skipped), np.float32)
            np.dot(d, w.T, d_inputs)
            if layer:
                x = activations[n * (column - n_in) : n * column]
                _through_activation(d_inputs.reshape(-1), x, net.is_tanh)
            d = d_inputs
        for i in range(n):
            for j in range(net.n_actions_in):
                d_actions[i, j] += d[i, j]
    return d_actions


@compiled
def _soft_update(weights: np.ndarray, others: np.ndarray, tau: float) -> None:
    step = np.float32(tau)
    for i in range(len(weights)):
        weights[i] += step * (others[i] - weights[i])


@compiled
def _through_activation(gradients: np.ndarray, y: np.ndarray, is_tanh: bool) -> None:
    """Multiply gradients, in place, by the derivative of the tanh or ReLU whose outputs are `y`."""
    for i in range(len(y)):
        gradients[i] *= (_ONE - y[i] * y[i]) if is_tanh else (_ONE if y[i] > _ZERO else _ZERO)


@compiled
def _sum_columns(matrix: np.ndarray, first: int, sums: np.ndarray) -> None:
    """Fill `sums` with the total of each of the matrix's columns, from the column `first` on."""
    sums[:] = 0
    for i in range(len(matrix)):
        row = matrix[i, first:]
        for j in range(len(sums)):
            sums[j] += row[j]


@compiled
def _sparse_differences(sparse: np.ndarray) -> np.ndarray:
    """Encode sparse inputs as the first input's features, and each other's differences from it.

    Observations of a grid share most of their non-zero features, so this leaves far fewer rows of
    the first layer's matrix to add up. Each row of the result is

        [the input's number, an index, its value, the index that it replaces, that index's value]

    The first input's features replace nothing, so the last value is 0 for them.
    """
    count = sparse.shape[1] // 2
    changes, differing = np.empty((len(sparse) * count, 5), np.float32), np.empty(count, np.uint32)
    first_indices, first_values, size = sparse[0, :count], sparse[0, count:], 0
    for i in range(len(sparse)):
        indices, values, n = sparse[i, :count], sparse[i, count:], np.uint32(0)
        for k in range(count):  # This loop avoids an `if`, which the CPU would often mispredict.
            differing[n] = k
            n += np.uint32(
                (i == 0) | (indices[k] != first_indices[k]) | (values[k] != first_values[k])
            )
        for m in range(n):
            k, change = differing[m], changes[size + m]
            change[0], change[1], change[2] = i, indices[k], values[k]
            change[3], change[4] = first_indices[k], first_values[k] if i else 0
        size += int(n)
    return changes[:size]


@compiled
def _dense_differences(rows: np.ndarray) -> np.ndarray:
    """Encode dense inputs as the first input's features, and each other's differences from it.

    Each row of the result is [the input's number, an index, the difference there, 0, 0], which fits
    the format of `_sparse_differences`.
    """
    n, width = rows.shape
    first, count = rows[0], np.count_nonzero(rows[0])
    for i in range(1, n):
        for j in range(width):
            count += rows[i, j] != first[j]
    changes, size = np.zeros((count, 5), np.float32), 0
    differing, reference = np.empty(width + 1, np.uint32), np.zeros(width, np.float32)
    for i in range(n):
        row, n_differing = rows[i], np.uint32(0)
        for j in range(width):
            differing[n_differing] = j
            n_differing += np.uint32(row[j] != reference[j])
        for j in differing[:n_differing]:
            changes[size, 0], changes[size, 1], changes[size, 2] = i, j, row[j] - reference[j]
            size += 1
        reference = first
    return changes[:size]


@compiled
def _sparse_product(changes: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    """Set y = x W, where x is given as differences, by adding up the rows of W that they name."""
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
def _sparse_weight_gradient(
    changes: np.ndarray, d: np.ndarray, total: np.ndarray, gradient: np.ndarray
) -> None:
    """Set `gradient` to x' D, where x is given as differences. `total` is the sum of D's rows."""
    gradient[:] = 0
    for c in range(len(changes)):
        d_row = d[np.uint32(changes[c, 0])] if changes[c, 0] else total
        row, old_row = gradient[np.uint32(changes[c, 1])], gradient[np.uint32(changes[c, 3])]
        value, old_value = changes[c, 2], changes[c, 4]
        for j in range(len(d_row)):
            row[j] += value * d_row[j]
        if old_value != 0:
            for j in range(len(d_row)):
                old_row[j] -= old_value * d_row[j]


@compiled
def _optimizer_step(net: MLP, rate: float) -> None:
    """Clip the gradient's norm, and update the weights in place by Adam or RMSprop."""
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
    beta1, beta2 = ADAM_BETAS
    # Both averages start at 0, and these two factors correct that bias.
    step = np.float32(rate / (1 - beta1 ** net.counters[0]))
    correction = np.float32((1 - beta2 ** net.counters[0]) ** -0.5)
    to_mean, to_square = np.float32(1 - beta1), np.float32(1 - beta2)
    for i in range(len(weights)):
        g = clip * gradient[i]
        m = mean[i] + to_mean * (g - mean[i])
        mean[i] = m = _ZERO if abs(m) < _TINY else m
        square[i] = v = square[i] + to_square * (g * g + _TINY - square[i])
        weights[i] -= step * m / (correction * np.sqrt(v) + epsilon)
