"""Episodes as the behaviour analyses read them."""

import io
from typing import NamedTuple

import numpy as np


class Traces(NamedTuple):
    """Episodes end to end: an entry for each step, and then each episode's length."""

    exploring: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def episodes(self) -> np.ndarray:
        """The episode of each step."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def positions(self) -> np.ndarray:
        """Each step's place in its episode, from 0."""
        return np.arange(len(self.rewards)) - np.repeat(self.starts, self.lengths)

    def by_episode(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, dtype=float)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        return buffer.getvalue()


def load_traces(content: bytes) -> Traces:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return Traces(**arrays)
