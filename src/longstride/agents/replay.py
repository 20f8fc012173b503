"""The replay buffer. It stores each frame of a stack once."""

from typing import Generic, NamedTuple

import numpy as np

from longstride.agents.engine import A
from longstride.agents.off_policy import Experience
from longstride.envs.batch import Layout


class Replayed(NamedTuple, Generic[A]):
    observations: A
    choices: A
    rewards: A
    discounts: A
    next_observations: A
    next_masks: A | None


class Replay:
    """A replay buffer of the latest `capacity` decisions.

    An image is kept as a tuple of its frames, each a `bytes`, and a frame that equals one of its
    environment's latest is that same object. So however far a macro or a reset moves the stack,
    only new frames take memory, and Python frees each with the last decision that holds it.
    """

    def __init__(self, capacity: int, layout: Layout, n_choices: int, masked: bool) -> None:
        self._capacity, self._layout = capacity, layout
        self._added = 0
        self._latest: dict[int, tuple[bytes, ...]] = {}
        shape, dtype = ((), object) if layout.is_image else (layout.shape, np.float32)
        self._columns = Replayed(
            observations=np.empty((capacity, *shape), dtype),
            choices=np.empty(capacity, np.int64),
            rewards=np.empty(capacity, np.float32),
            discounts=np.empty(capacity, np.float32),
            next_observations=np.empty((capacity, *shape), dtype),
            next_masks=np.empty((capacity, n_choices), bool) if masked else None,
        )

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, experience: Experience) -> None:
        observations, choices, outcome = experience
        seen, following = self._packed(observations), self._packed(outcome.next_observations)
        new = (seen, choices, outcome.rewards, outcome.discounts, following, outcome.next_masks)
        rows = np.arange(self._added, self._added + len(choices)) % self._capacity
        for column, values in zip(self._columns, new, strict=True):
            if column is not None:
                column[rows] = values
        self._added += len(choices)

    def take(self, rows: np.ndarray) -> Replayed[np.ndarray]:
        return Replayed._make(
            None if column is None else self._unpacked(column.take(rows, axis=0))
            for column in self._columns
        )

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
