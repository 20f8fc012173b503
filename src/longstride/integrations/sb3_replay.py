"""Save and restore the replay buffer of a Stable-Baselines3 model, so that its run can go on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from longstride.agents.trainer import Arrays

_COLUMNS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def replay_state(buffer: Any) -> Arrays:
    """Return a replay buffer's filled rows and its write position, as arrays by name."""
    filled = {name: column[: buffer.size()] for name, column in _columns(buffer)}
    return filled | {"replay.position": np.array([buffer.pos])}


def load_replay(buffer: Any, arrays: Arrays) -> None:
    """Restore a replay buffer from the arrays of `replay_state`, keeping the newest rows that fit.

    The buffer is left as it is if `arrays` holds no transitions.
    """
    if not (count := len(arrays.get("replay.rewards", ()))):
        return
    oldest_first = np.roll(np.arange(count), -arrays["replay.position"][0])
    rows = oldest_first[-buffer.buffer_size :]
    for name, column in _columns(buffer):
        column[: len(rows)] = arrays[name][rows]
    buffer.pos, buffer.full = len(rows) % buffer.buffer_size, len(rows) == buffer.buffer_size
    # The episodes in progress are not saved, so they count as cut by a time limit.
    newest = len(rows) - 1
    buffer.timeouts[newest] += 1 - buffer.dones[newest]
    buffer.dones[newest] = 1


def _columns(buffer: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each array of a replay buffer with the name under which it is saved.

    A Dict observation has one array for each of its keys.
    """
    for name in _COLUMNS:
        column = getattr(buffer, name)
        parts = column if isinstance(column, dict) else {"": column}
        for key, part in parts.items():
            yield f"replay.{name}.{key}" if key else f"replay.{name}", part
