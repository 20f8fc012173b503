"""Episodes that users logged elsewhere: a CSV file with a row for each step."""

import csv
import functools
import itertools
import math
import operator
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from longstride.analysis.traces import Traces
from longstride.errors import InputError

MAX_BYTES = 4 * 2**30
REQUIRED = ("policy", "episode", "mode", "action", "reward")
OPTIONAL = ("env", "epoch")
_MODES = {"exploit": False, "explore": True}
_LINES_ABOVE_HEADER = 100
_cached = functools.lru_cache(maxsize=2**16)  # most cells repeat an earlier one


class Group(NamedTuple):
    policy: str
    env: str
    epoch: int


def read_trace_file(path: Path) -> dict[Group, Traces]:
    """The episodes of each policy, environment and epoch, in order of appearance."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The trace file {path} is over the limit of 4 GiB.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _read(file, path)
    except OSError as error:
        raise InputError(f"Can't read the trace file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def _read(file: TextIO, path: Path) -> dict[Group, Traces]:
    above, delimiter, header = _find_header(file, path)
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
                (name, _label(text := given.get(name, "traces"), name)), text.strip()
            )
            for name in ("policy", "env")
        )
        group = Group(policy, env, _epoch(given.get("epoch", "1")))
        return episode_numbers[group, _label(given["episode"], "episode")]

    action_of = _cached(lambda cell: action_numbers[_label(cell, "action")])
    mode_of, reward_of = _cached(_mode), _cached(_reward_reader(delimiter))
    episodes, modes, actions, rewards = array("i"), array("b"), array("i"), array("d")
    # The last row is then empty, unless an open quote has swallowed the rest of the file.
    rows = csv.reader(itertools.chain(file, "\n"), delimiter=delimiter, skipinitialspace=True)
    for row in _checked(rows, lambda: f"{path}, line {above + rows.line_num}"):
        try:
            if len(row) > len(header) and "".join(row[len(header) :]).strip():
                raise ValueError("it has more cells than the header. Quote any that hold commas")
            mode, action, reward = values_of(row)
            step = mode_of(mode), action_of(action), reward_of(reward), episode_of(names_of(row))
        except (ValueError, IndexError) as error:
            if not "".join(row).strip() or _titles(row)[: len(header)] == header:
                continue  # an empty row, or the header again, where files were joined
            cause = "it has fewer cells than the header" if isinstance(error, IndexError) else error
            raise InputError(f"{path}, line {above + rows.line_num}: {cause}.") from None
        modes.append(step[0])
        actions.append(step[1])
        rewards.append(step[2])
        episodes.append(step[3])
    if row:
        raise InputError(f"{path}: a quote is left open, in the cell that begins {row[-1][:20]!r}.")
    if not episodes:
        raise InputError(f"{path} has a header, but no steps.")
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


def _find_header(file: TextIO, path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the columns. Titles may stand above it."""
    nearest: tuple[int, list[str]] = (1, list(REQUIRED))
    for number in range(1, _LINES_ABOVE_HEADER + 1):
        line = file.readline(2**16)
        for delimiter in ",;\t|":
            header = _titles(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            missing = [name for name in REQUIRED if name not in header]
            if twice := [
                name for name in REQUIRED + OPTIONAL if header.count(name) > 1 > len(missing)
            ]:
                raise InputError(f"{path}, line {number}: the column {twice[0]} is there twice.")
            if not missing:
                return number, delimiter, header
            nearest = min(nearest, (number, missing), key=lambda pair: len(pair[1]))
    raise InputError(
        f"{path}, line {nearest[0]}: the header lacks {', '.join(nearest[1])}. A trace file has "
        f"the columns {', '.join(REQUIRED)}, and may have {' and '.join(OPTIONAL)}."
    )


def _checked(rows: Iterator[list[str]], place: Callable[[], str]) -> Iterator[list[str]]:
    try:
        yield from rows
    except csv.Error as error:
        raise InputError(f"{place()}: {error}. Is a quote left open?") from error


def _titles(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _label(cell: str, column: str) -> str:
    """A name or number in one spelling, so that `Left` is `LEFT` and `1.0` is `1`."""
    if not (text := unicodedata.normalize("NFKC", cell).strip().casefold()):
        raise ValueError(f"the {column} is empty")
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def _mode(cell: str) -> bool:
    if (mode := cell.strip().lower()) not in _MODES:
        raise ValueError(f"the mode is {cell!r}, but must be explore or exploit")
    return _MODES[mode]


def _epoch(cell: str) -> int:
    if not re.fullmatch(r"\d{1,12}", text := _label(cell, "epoch")):
        raise ValueError(f"the epoch {cell!r} is not a whole number")
    return int(text)


def _reward_reader(delimiter: str) -> Callable[[str], float]:
    """Reads a decimal point or a decimal comma, but not both in one file."""
    marks: set[str] = set()

    def read(cell: str) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        could_be_thousands = "," if delimiter != ";" else ",."
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{could_be_thousands}]\d{{3}}", text):
            if text[-4] not in marks:
                raise ValueError(
                    f"the reward {cell!r} could have thousands or decimals. Save the file with "
                    "commas between cells, decimal points and no thousands separators"
                )
        else:
            marks.update(mark for mark in ",." if mark in text)
        if len(marks) > 1:
            raise ValueError(f"with the reward {cell!r}, the file's numbers use both , and .")
        try:
            reward = float(text.replace(",", "."))
        except ValueError:
            reward = math.nan
        if not math.isfinite(reward):
            raise ValueError(f"the reward {cell!r} is not a finite number")
        return reward

    return read
