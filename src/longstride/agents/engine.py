"""The Engine protocol, which runs a network, and operations on either engine's arrays."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from torch import Tensor

A = TypeVar("A", np.ndarray, Tensor)


class Loss(NamedTuple):
    """A loss and its gradient. Both take each head's output, and then the same arguments."""

    function: Callable[..., Tensor]
    gradient: Callable[..., tuple[np.ndarray, ...]]  # of the function, at each of the outputs


class Samples(NamedTuple, Generic[A]):
    """A rollout's decisions along one axis, with their advantages and returns."""

    actions: A  # the index of a choice, or a point [dimensions] before it was clipped to the Box
    masks: A | None
    advantages: A
    returns: A


class Engine(Protocol[A]):
    """An engine runs and differentiates a network, on arrays of its own type."""

    def put(self, array: np.ndarray) -> A: ...

    def get(self, array: A) -> np.ndarray: ...

    def predict(self, observations: A) -> list[A]:
        """Return each head's output [n, outputs]."""

    def forward(self, observations: A) -> list[A]:
        """Return each head's output for `backward`, which must be the next call."""

    def backward(self, loss: Loss, outputs: list[A], *arguments: Any) -> None:
        """Give the loss's gradient to the network, whose gradient must be zero."""

    # The rest is for a network whose heads are a policy and a value.

    def values(self, observations: np.ndarray) -> np.ndarray: ...

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Return the logits at one step of a rollout."""

    def end_rollout(self, observations: list[np.ndarray], last: np.ndarray) -> tuple[A, np.ndarray]:
        """Return all logits from `act`, and the values of its observations and of `last`."""

    def forward_rollout(self, observations: list[np.ndarray]) -> list[A]:
        """Run `forward` on the latest rollout."""


def of_choices(table: A, choices: A) -> A:
    if isinstance(table, np.ndarray):
        return table[np.arange(len(choices)), choices]
    return table.gather(1, choices[:, None]).squeeze(1)


def masked(table: A, masks: A | None, fill: float) -> A:
    """Return the table with `fill` in place of the choices that are not allowed."""
    if masks is None:
        return table
    if isinstance(table, np.ndarray):
        return np.where(masks, table, fill)
    return table.masked_fill(~masks, fill)


def log_policy(logits: A, masks: A | None) -> A:
    """Return log-probabilities. A masked choice gets a finite one, so that 0 log 0 is 0."""
    logits = masked(logits, masks, -1e8)
    if isinstance(logits, np.ndarray):
        columns = logits.T.copy()  # NumPy sums over a few choices far more quickly this way round
        columns -= columns.max(axis=0)
        columns -= np.log(np.exp(columns).sum(axis=0))
        return columns.T
    return logits.log_softmax(1)


def log_likelihood(outputs: A, actions: A, masks: A | None) -> A:
    """Return the log-probability of each action under the policy head's outputs.

    Those are the logits of a categorical policy, or a Gaussian's means and then its log(std):

        log pi(a) = -sum((a - mean)^2 / (2 std^2) + log(std) + log(2 pi) / 2)
    """
    if actions.ndim == 1:
        return of_choices(log_policy(outputs, masks), actions)
    mean, log_std = gaussian_parts(outputs)
    z = (actions - mean) * math.e**-log_std
    return -(z * z / 2 + log_std + math.log(2 * math.pi) / 2).sum(1)


def gaussian_parts(outputs: A) -> tuple[A, A]:
    """Split a Gaussian policy's outputs into its means and its log(std)."""
    half = outputs.shape[1] // 2
    return outputs[:, :half], outputs[:, half:]


def take(array: A, rows: A) -> A:
    if isinstance(array, np.ndarray):
        return array.take(rows, axis=0)
    return array.index_select(0, rows)
