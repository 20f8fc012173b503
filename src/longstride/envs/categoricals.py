"""Describe a MultiDiscrete or MultiBinary action space as one categorical for each dimension."""

import math
from typing import TypeGuard

import numpy as np
from gymnasium import spaces

from longstride.errors import InputError

MultiSpace = spaces.MultiDiscrete | spaces.MultiBinary


def is_multi_space(space: spaces.Space | None) -> TypeGuard[MultiSpace]:
    return isinstance(space, MultiSpace)


class Categoricals:
    """The dimensions of a space, flattened, with each one's values counted from 0.

    A learner's action is a row with one such index for each dimension. A mask, like a row of
    logits, has one entry for each value of each dimension.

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
        """Turn each row of indices into a member of the space."""
        return (indices + self._lowest).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def indices(self, action: np.ndarray) -> np.ndarray:
        """Turn one member of the space into its indices."""
        return np.ravel(action).astype(np.int64) - self._lowest

    def entries(self, indices: np.ndarray) -> np.ndarray:
        """Return where each index lies in a mask."""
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
        """Tell whether every mask allows a value of every dimension."""
        return bool(np.logical_or.reduceat(masks, self._first_entries, axis=-1).all())


def argmax_of_each(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Split the last axis into parts of these sizes, and return each part's best index.

    >>> argmax_of_each(np.array([[1, 9, 2, 4, 3]]), np.array([3, 2]))
    array([[1, 0]])
    """
    firsts = sizes.cumsum() - sizes
    best = np.maximum.reduceat(scores, firsts, axis=-1).repeat(sizes, axis=-1)
    places = np.arange(scores.shape[-1])
    places_of_best = np.where(scores < best, len(places), places)
    return np.minimum.reduceat(places_of_best, firsts, axis=-1) - firsts
