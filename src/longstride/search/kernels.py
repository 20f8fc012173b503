"""Measure the similarity of macros, with the kernels of the surrogate's Gaussian process.

The kernels compare only action indices, so they need no knowledge of what an action does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from longstride.macros.parsing import Macro

# Each kernel's variance for standardised scores, before any evidence. The model refits them.
PRIOR_WEIGHTS = {
    "mix of actions": 0.25,
    "counts of actions": 0.6,
    "pairs of actions": 0.25,
    "first action": 0.1,
    "actions in place": 0.1,
    "length": 0.15,
    "repetition": 0.1,
    "identity": 0.1,
}


class Features(NamedTuple):
    """The features that the kernels compare, with a row for each macro."""

    counts: sparse.csr_array  # the number of times that each action occurs
    pairs: sparse.csr_array  # the number of times that each pair of consecutive actions occurs
    places: sparse.csr_array  # a one-hot code of the action at each position
    first: np.ndarray  # the first action
    length: np.ndarray
    repetition: np.ndarray  # the share of steps that repeat the one before

    def take(self, rows: slice | np.ndarray) -> "Features":
        """Return the features of only the macros in `rows`."""
        return Features._make(part[rows] for part in self)


def features(macros: Sequence[Macro]) -> Features:
    """Describe macros by the features that the Gaussian process compares them on.

    These are each macro's counts of actions and of pairs of actions, the action at each position,
    its first action, its length, and how often it repeats an action. Each macro needs at least two
    actions. The columns depend on the macros given, so only rows from the same call can be
    compared.
    """
    lengths = np.array([len(macro) for macro in macros])
    actions = np.concatenate(macros)
    base, starts = actions.max() + 1, lengths.cumsum() - lengths
    rows = np.repeat(np.arange(len(macros)), lengths)
    positions = np.arange(len(actions)) - starts[rows]
    later = np.flatnonzero(positions)

    def tally(rows: np.ndarray, keys: np.ndarray) -> sparse.csr_array:
        """Count how often each distinct key occurs in each row."""
        columns = np.unique_inverse(keys).inverse_indices
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)))

    return Features(
        counts=tally(rows, actions),
        pairs=tally(rows[later], actions[later - 1] * base + actions[later]),
        places=tally(rows, positions * base + actions),
        first=actions[starts],
        length=lengths,
        repetition=np.bincount(rows[later], actions[later - 1] == actions[later]) / (lengths - 1),
    )


def kernels(a: Features, b: Features) -> np.ndarray:
    """Return each kernel's similarity between every macro of `a` and every macro of `b`.

    The result has the shape [kernels, a, b], in the order of PRIOR_WEIGHTS. Each kernel is 1
    between a macro and itself.
    """
    mix, count_distances = _compare(a.counts, b.counts)
    in_place, place_distances = _compare(a.places, b.places)
    return np.stack(
        [
            mix,
            np.exp(-count_distances / 4),
            _compare(a.pairs, b.pairs)[0],
            a.first[:, None] == b.first,
            in_place,
            np.exp(-2 * np.log(a.length[:, None] / b.length) ** 2),
            np.exp(-2 * (a.repetition[:, None] - b.repetition) ** 2),
            place_distances == 0,
        ]
    )


def _compare(a: sparse.csr_array, b: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and the squared distances between the rows of `a` and those of `b`."""
    products = (a @ b.T).toarray()
    squares_a, squares_b = (np.add.reduceat(x.data**2, x.indptr[:-1]) for x in (a, b))
    cosines = products / np.sqrt(squares_a[:, None] * squares_b)
    return cosines, squares_a[:, None] + squares_b - 2 * products
