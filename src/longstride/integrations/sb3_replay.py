"""Save and restore the replay buffer of a Stable-Baselines3 model, so that its run can go on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from longstride.agents.trainer import Arrays

_COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def replay_state(buffer: Any) -> Arrays:
    """Return the rows that the buffer has filled, and the row that it will write next."""
    filled = {name: column[: buffer.size()] for name, column in _columns(buffer)}
    return filled | {"replay.position": np.array([buffer.pos])}


def load_replay(buffer: Any, arrays: Arrays) -> None:
    """Fill the buffer with the newest saved rows that fit, if the arrays have any."""
    if not (count := len(arrays.get("replay.rewards", ()))):
        return
    rows = np.roll(np.arange(count), -arrays["replay.position"][0])[-buffer.buffer_size :]
    for name, column in _columns(buffer):
        column[: len(rows)] = arrays[name][rows]
    buffer.pos, buffer.full = len(rows) % buffer.buffer_size, len(rows) == buffer.buffer_size
    # The episodes in progress are not saved, so they count as cut by a time limit.
    newest = len(rows) - 1
    buffer.timeouts[newest] += 1 - buffer.dones[newest]
    buffer.dones[newest] = 1


def _columns(buffer: Any) -> Iterator[tuple[str, np.ndarray]]:
    for name in _COLUMNS:
        column = getattr(buffer, name)
        for key, part in column.items() if isinstance(column, dict) else [("", column)]:
            yield f"replay.{name}{key and '.'}{key}", part
