"""Hold episodes step by step for the behaviour analyses, and read them from bytes or a CSV file."""

import io
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.stats.csv_file import label, open_csv
from longstride.stats.step_file import Group, read_steps

MAX_BYTES = 4 * 2**30
REQUIRED = ("policy", "episode", "mode", "action", "reward")
_MODES = {"exploit": False, "explore": True}
_NO_VALUE = {"nan", "na", "n/a", "#n/a", "<na>", "?"}  # `none` and `-` may name an action


class Traces(NamedTuple):
    """Episodes laid end to end. `lengths` has an entry for each episode, the rest for each step."""

    exploring: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray

    @property
    def starts(self) -> np.ndarray:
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
        return np.add.reduceat(values, self.starts, dtype=float)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        return buffer.getvalue()


def load_traces(content: bytes) -> Traces:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return Traces(**arrays)


def read_trace_file(path: Path, roles: Mapping[str, str] | None = None) -> dict[Group, Traces]:
    """Read the episodes of each policy, environment and epoch, in order of appearance."""
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)

    def action_of(cell: str) -> int:
        if (name := label(cell, "action")) in _NO_VALUE:
            raise ValueError(f"the action is missing: {cell!r}")
        return numbers[name]

    with open_csv(path, "trace file", MAX_BYTES) as file:
        steps = read_steps(file, REQUIRED, {"mode": _mode, "action": action_of}, roles or {})
    columns = steps.values["mode"].astype(bool), steps.values["action"], steps.values["reward"]
    return _grouped(steps.groups, steps.episodes, columns)


def _grouped(
    groups: list[Group], episodes: np.ndarray, columns: tuple[np.ndarray, ...]
) -> dict[Group, Traces]:
    """Gather each episode's steps, which a vector environment logs in turns with others'."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    step_groups = np.array([numbers[group] for group in groups], dtype=np.int32)[episodes]
    parts = np.split(np.lexsort((episodes, step_groups)), np.bincount(step_groups).cumsum()[:-1])
    return {
        group: Traces._make(
            [*(column[rows] for column in columns), np.unique_counts(episodes[rows]).counts]
        )
        for group, rows in zip(numbers, parts, strict=True)
    }


def _mode(cell: str) -> bool:
    if (mode := cell.strip().lower()) not in _MODES:
        raise ValueError(f"the mode is {cell!r}, but must be explore or exploit")
    return _MODES[mode]
