"""The replay buffer. It stores each frame of a stack once."""

from typing import NamedTuple

import numpy as np

from longstride.agents.trainer import Training
from longstride.macros.execution import Transition


class Replayed(NamedTuple):
    observations: np.ndarray
    choices: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_observations: np.ndarray
    next_masks: np.ndarray


class Replay:
    """A replay buffer of the latest `capacity` decisions.

    An image is kept as a tuple of its frames, each a `bytes`, and a frame that equals one of its
    environment's latest is that same object. So however far a macro or a reset moves the stack,
    only new frames take memory, and Python frees each with the last decision that holds it.
    """

    def __init__(self, capacity: int, training: Training) -> None:
        self._capacity, self._layout = capacity, (layout := training.layout)
        self.shape = (2 * training.n_marks,) if training.n_marks else layout.shape
        self._added = 0
        self._latest: dict[int, tuple[bytes, ...]] = {}
        shape, dtype = ((), object) if layout.is_image else (self.shape, np.float32)
        self._columns = Replayed(
            observations=np.empty((capacity, *shape), dtype),
            choices=np.empty(capacity, np.int64),
            rewards=np.empty(capacity, np.float32),
            discounts=np.empty(capacity, np.float32),
            next_observations=np.empty((capacity, *shape), dtype),
            next_masks=np.empty((capacity, training.n_choices), bool),
        )

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(
        self, seen: np.ndarray, choices: np.ndarray, step: Transition, following: np.ndarray
    ) -> None:
        masks = True if step.next_masks is None else step.next_masks
        seen, following = self._packed(seen), self._packed(following)
        start = self._added % self._capacity
        rows: slice | np.ndarray = slice(start, start + len(choices))
        if start + len(choices) > self._capacity:
            rows = np.arange(start, start + len(choices)) % self._capacity
        new = (seen, choices, step.rewards, step.discounts, following, masks)
        for column, values in zip(self._columns, new, strict=True):
            column[rows] = values
        self._added += len(choices)

    def take(self, rows: np.ndarray) -> Replayed:
        return Replayed._make([self._unpacked(each.take(rows, axis=0)) for each in self._columns])

    def _packed(self, observations: np.ndarray) -> np.ndarray:
        if not self._layout.is_image:
            return observations
        stacks = np.empty(len(observations), dtype=object)
        for member, image in enumerate(observations):
            known = list(self._latest.get(member, ()))
            for frame in map(np.ndarray.tobytes, image):
                known.append(known[known.index(frame)] if frame in known else frame)
            stacks[member] = self._latest[member] = tuple(known[-len(image) :])
        return stacks

    def _unpacked(self, values: np.ndarray) -> np.ndarray:
        if values.dtype != object:
            return values
        pixels = bytearray().join(frame for stack in values for frame in stack)
        return np.frombuffer(pixels, self._layout.dtype).reshape(-1, *self._layout.shape)
