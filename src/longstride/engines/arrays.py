"""Operations on tables [n, choices] that take either engine's arrays."""

from typing import TypeVar

import numpy as np
from torch import Tensor

A = TypeVar("A", np.ndarray, Tensor)


def of_choices(table: A, choices: A) -> A:
    if isinstance(table, np.ndarray):
        return table[np.arange(len(choices)), choices]
    return table.gather(1, choices[:, None]).squeeze(1)


def masked(table: A, masks: A | None, fill: float) -> A:
    """The table, with `fill` for the choices that are not allowed."""
    if masks is None:
        return table
    if isinstance(table, np.ndarray):
        return np.where(masks, table, fill)
    return table.masked_fill(~masks, fill)


def log_policy(logits: A, masks: A | None) -> A:
    """Log-probabilities. A masked choice gets a finite one, so that 0 log 0 comes out as 0."""
    logits = masked(logits, masks, -1e8)
    if isinstance(logits, np.ndarray):
        columns = logits.T.copy()  # NumPy sums over a few choices far more quickly this way round
        columns -= columns.max(axis=0)
        columns -= np.log(np.exp(columns).sum(axis=0))
        return columns.T
    return logits.log_softmax(1)


def take(array: A, rows: A) -> A:
    if isinstance(array, np.ndarray):
        return array.take(rows, axis=0)
    return array.index_select(0, rows)
