"""Describe a MultiDiscrete or MultiBinary action space as one categorical for each dimension."""

import math
from typing import TypeGuard

import numpy as np
from gymnasium import spaces

from longstride.errors import InputError

MultiSpace = spaces.MultiDiscrete | spaces.MultiBinary


def is_multi_space(space: spaces.Space | None) -> TypeGuard[MultiSpace]:
    """Tell whether a space is MultiDiscrete or MultiBinary."""
    return isinstance(space, MultiSpace)


class Categoricals:
    """A MultiDiscrete or MultiBinary space, seen as a flat list of categorical variables.

    `sizes` has the number of values of each dimension. A learner's action is a row with one index,
    counted from 0, for each dimension. A mask, like a row of logits, has one entry for each value
    of each dimension, which makes `n_entries` in all.

    >>> both = Categoricals(spaces.MultiDiscrete([3, 2], start=[-1, 5]))
    >>> both.actions(np.array([[0, 1]])), both.entries(np.array([[0, 1]]))
    (array([[-1,  6]]), array([[0, 4]]))
    """

    def __init__(self, space: MultiSpace) -> None:
        self.space = space
        if isinstance(space, spaces.MultiDiscrete):
            self.sizes = space.nvec.ravel().astype(np.int64)
            self._lowest = space.start.ravel().astype(np.int64)
        else:
            self.sizes = np.full(math.prod(space.shape), 2)
            self._lowest = np.zeros_like(self.sizes)
        self.n_entries = int(self.sizes.sum())
        self._first_entries = self.sizes.cumsum() - self.sizes

    def actions(self, indices: np.ndarray) -> np.ndarray:
        """Convert rows of indices from 0 to actions with the space's own start, shape and dtype."""
        return (indices + self._lowest).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def indices(self, action: np.ndarray) -> np.ndarray:
        """Convert one action of the space to a flat row of indices from 0, one per dimension."""
        return np.ravel(action).astype(np.int64) - self._lowest

    def entries(self, indices: np.ndarray) -> np.ndarray:
        """Return the position of each dimension's chosen index in a flat mask or row of logits."""
        return indices + self._first_entries

    def flat_mask(self, mask: np.ndarray) -> np.ndarray:
        """Flatten one environment's mask, and refuse it if its size is wrong."""
        if mask.size != self.n_entries:
            raise InputError(
                f"The action mask has {mask.size} entries, but {self.space} needs "
                f"{self.n_entries}: one for each value of each dimension."
            )
        return mask.ravel()

    def allows_any(self, masks: np.ndarray) -> bool:
        """Tell whether every mask allows at least one value in every dimension."""
        return bool(np.logical_or.reduceat(masks, self._first_entries, axis=-1).all())


def argmax_of_each(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Split the last axis into consecutive groups of these sizes, and return each group's argmax.

    >>> argmax_of_each(np.array([[1, 9, 2, 4, 3]]), np.array([3, 2]))
    array([[1, 0]])
    """
    firsts = sizes.cumsum() - sizes
    best = np.maximum.reduceat(scores, firsts, axis=-1).repeat(sizes, axis=-1)
    places = np.arange(scores.shape[-1])
    places_of_best = np.where(scores < best, len(places), places)
    return np.minimum.reduceat(places_of_best, firsts, axis=-1) - firsts
