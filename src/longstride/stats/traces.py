"""Hold episodes step by step for the behaviour analyses, and read them from bytes or a CSV file."""

import functools
import io
import itertools
import operator
import re
from array import array
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError
from longstride.stats.csv_file import CsvFile, label, number_reader, open_csv

MAX_BYTES = 4 * 2**30
REQUIRED = ("policy", "episode", "mode", "action", "reward")
OPTIONAL = ("env", "epoch")
_MODES = {"exploit": False, "explore": True}
_cached = functools.lru_cache(maxsize=2**16)  # most cells repeat an earlier one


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


class Group(NamedTuple):
    policy: str
    env: str
    epoch: int


def read_trace_file(path: Path) -> dict[Group, Traces]:
    """Read the episodes of each policy, environment and epoch, in order of appearance."""
    with open_csv(path, "trace file", MAX_BYTES) as file:
        return _read(file)


def _read(file: CsvFile) -> dict[Group, Traces]:
    found = file.find_header(REQUIRED, OPTIONAL)
    if found.missing:
        raise file.error(
            found.line,
            f"the header lacks {', '.join(found.missing)}. A trace file has the columns "
            f"{', '.join(REQUIRED)}, and may have {' and '.join(OPTIONAL)}",
        )
    header = found.titles
    naming = [name for name in ("episode", "policy", *OPTIONAL) if name in header]
    names_of = operator.itemgetter(*map(header.index, naming))
    values_of = operator.itemgetter(*map(header.index, ("mode", "action", "reward")))
    episode_numbers: dict[tuple[Group, str], int] = defaultdict(itertools.count().__next__)
    action_numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    spellings: dict[tuple[str, str], str] = {}

    @_cached
    def episode_of(cells: tuple[str, ...]) -> int:
        given = dict(zip(naming, cells, strict=True))
        policy, env = (
            spellings.setdefault(
                (name, label(text := given.get(name, "traces"), name)), text.strip()
            )
            for name in ("policy", "env")
        )
        group = Group(policy, env, _epoch(given.get("epoch", "1")))
        return episode_numbers[group, label(given["episode"], "episode")]

    action_of = _cached(lambda cell: action_numbers[label(cell, "action")])
    mode_of, reward_of = _cached(_mode), _cached(number_reader(found.delimiter, "reward"))
    episodes, modes, actions, rewards = array("i"), array("b"), array("i"), array("d")

    def take(row: list[str]) -> None:
        mode, action, reward = values_of(row)
        step = mode_of(mode), action_of(action), reward_of(reward), episode_of(names_of(row))
        modes.append(step[0])
        actions.append(step[1])
        rewards.append(step[2])
        episodes.append(step[3])

    file.read_rows(found, take)
    if not episodes:
        raise InputError(f"{file.path} has a header, but no steps.")
    columns = np.asarray(modes, dtype=bool), np.asarray(actions), np.asarray(rewards)
    return _grouped([group for group, _ in episode_numbers], np.asarray(episodes), columns)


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


def _epoch(cell: str) -> int:
    if not re.fullmatch(r"\d{1,12}", text := label(cell, "epoch")):
        raise ValueError(f"the epoch {cell!r} is not a whole number")
    return int(text)
