"""Traces: the mode, action and reward of every step of a policy's episodes.

The behaviour analyses work on traces. They are stored as bytes in a run folder, or read from a
user's CSV file.
"""

import io
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.stats.csv_file import label, open_csv
from longstride.stats.step_file import EpisodeGroup, read_steps

MAX_BYTES = 4 * 2**30
REQUIRED = ("policy", "episode", "mode", "action", "reward")
_MODES = {"exploit": False, "explore": True}
# Cells that mean a missing action. `none` and `-` may be names of actions.
_NO_VALUE = {"nan", "na", "n/a", "#n/a", "<na>", "?"}


class Traces(NamedTuple):
    """The steps of several episodes, concatenated into flat arrays."""

    exploring: np.ndarray  # for each step, whether it was taken in explore mode
    actions: np.ndarray  # for each step, the index of its action
    rewards: np.ndarray  # for each step, its reward
    lengths: np.ndarray  # for each episode, its number of steps

    @property
    def starts(self) -> np.ndarray:
        """Return the index of each episode's first step."""
        return self.lengths.cumsum() - self.lengths

    @property
    def episodes(self) -> np.ndarray:
        """Return the index of each step's episode."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def positions(self) -> np.ndarray:
        """Return each step's position in its episode, from 0."""
        return np.arange(len(self.rewards)) - np.repeat(self.starts, self.lengths)

    def by_episode(self, values: np.ndarray) -> np.ndarray:
        """Return each episode's sum of `values`, which has an entry for each step."""
        return np.add.reduceat(values, self.starts, dtype=float)

    def to_bytes(self) -> bytes:
        """Return the arrays as the content of a compressed .npz file, which `load_traces` reads."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        return buffer.getvalue()


def load_traces(content: bytes) -> Traces:
    """Read traces from the bytes that `Traces.to_bytes` gave."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return Traces(**arrays)


def read_trace_file(
    path: Path, roles: Mapping[str, str] | None = None
) -> dict[EpisodeGroup, Traces]:
    """Read a CSV file of steps, and return the traces of each policy, environment and epoch.

    `roles` maps column titles to the roles that the user gave them. The result keeps the file's
    order, and actions are numbered in order of appearance.
    """
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)

    def action_of(cell: str) -> int:
        if (name := label(cell, "action")) in _NO_VALUE:
            raise ValueError(f"the action is missing: {cell!r}")
        return numbers[name]

    with open_csv(path, "trace file", MAX_BYTES) as file:
        steps = read_steps(file, REQUIRED, {"mode": _is_explore, "action": action_of}, roles or {})
    columns = steps.values["mode"].astype(bool), steps.values["action"], steps.values["reward"]
    return _grouped(steps.groups, steps.episodes, columns)


def _grouped(
    groups: list[EpisodeGroup], episodes: np.ndarray, columns: tuple[np.ndarray, ...]
) -> dict[EpisodeGroup, Traces]:
    """Split a file's steps into the traces of each group, with each episode's steps together.

    `groups` has each episode's group, `episodes` each step's episode, and `columns` each step's
    mode, action and reward. Episodes may be interleaved, as a vector environment logs them.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    step_groups = np.array([numbers[group] for group in groups], dtype=np.int32)[episodes]
    order = np.lexsort((episodes, step_groups))  # by group, and then by episode
    parts = np.split(order, np.bincount(step_groups).cumsum()[:-1])
    return {
        group: Traces._make(
            [*(column[rows] for column in columns), np.unique_counts(episodes[rows]).counts]
        )
        for group, rows in zip(numbers, parts, strict=True)
    }


def _is_explore(cell: str) -> bool:
    """Tell whether a cell says `explore`. Anything but that or `exploit` raises ValueError."""
    if (mode := cell.strip().lower()) not in _MODES:
        raise ValueError(f"the mode is {cell!r}, but must be explore or exploit")
    return _MODES[mode]
