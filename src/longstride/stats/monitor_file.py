"""Read the files of Stable-Baselines3's Monitor, which have a row for each episode."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longstride.errors import InputError, unknown
from longstride.stats.columns import words_of
from longstride.stats.csv_file import open_csv
from longstride.stats.run_log import EPISODES, LoggedRun

_MOST_BYTES = 2**28
_EVALUATION = re.compile(r"(eval(uat[a-z]+)?|test(ing)?|val(id(ation)?)?)s?(env)?(monitor)?")


class _Monitor(NamedTuple):
    """The episodes in one Monitor file."""

    path: Path
    start: float  # when the Monitor started, in seconds since 1970
    # Of shape (episodes, 3): the value (such as the return), length and end time.
    episodes: np.ndarray
    is_cut: bool  # whether the file ends in the middle of a row

    @property
    def end(self) -> float:
        """Return the time at which the last episode ended."""
        return float(self.episodes[-1, 2])


def names_evaluation(name: str) -> bool:
    """Tell whether the name of a file or folder suggests evaluation rather than training.

    >>> [names_evaluation(name) for name in ("eval_monitor.csv", "Test0", "latest")]
    [True, True, False]
    """
    return any(map(_EVALUATION.fullmatch, words_of(name)))


def without_evaluations(files: Sequence[Path]) -> list[Path]:
    """Drop the files whose names suggest evaluation, unless that would leave no file."""
    return [path for path in files if not names_evaluation(path.name)] or list(files)


def env_ids(path: Path) -> set[str]:
    """Return the environment ids in a Monitor file's header, other than None and empty ones."""
    with open_csv(path, "Monitor file", _MOST_BYTES) as file:
        return {str(each.get("env_id")) for each in _comments(file.file.read())} - {"None", ""}


def read_monitors(files: Sequence[Path], column: str) -> LoggedRun:
    """Read a run's Monitor files, and merge their episodes in the order in which they ended.

    A vector environment writes one file for each of its copies. `column` names the value to read
    for each episode, and "score" means the return.
    """
    files = sorted(without_evaluations(files), key=_numbers_in)
    for path in files:
        if _series_of(path) != _series_of(files[0]):
            raise InputError(
                f"{files[0]} and {path.name} are not numbered copies of one environment. Give a "
                "pattern that matches the files to score, or move the others away."
            )
    monitors = [_read(path, "r" if column == "score" else column.lower()) for path in files]
    latest = _of_last_attempt([monitor for monitor in monitors if len(monitor.episodes)])
    if not latest:
        return LoggedRun()
    episodes = np.concatenate([monitor.episodes for monitor in latest])
    values, lengths, _ = episodes[np.argsort(episodes[:, 2], kind="stable")].T
    role = "evaluation episodes" if names_evaluation(files[0].name) else "episodes"
    about = f"the last {EPISODES} {role} in the Monitor files"
    return LoggedRun(
        lengths.cumsum(), values, about, EPISODES, any(monitor.is_cut for monitor in latest)
    )


def _numbers_in(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _series_of(path: Path) -> tuple[str, list[str]]:
    """Return a key that is equal for all the files of one vector environment.

    The key is the file's name with its numbers masked, together with any seed in the name.
    """
    name = path.name.lower()
    return re.sub(r"\d+", "0", name), re.findall(r"seed[-_=]?(\d+)", name)


def _of_last_attempt(monitors: list[_Monitor]) -> list[_Monitor]:
    """Drop the stale files that an earlier run with more environments left in the same folder.

    Each run rewrites the files from the lowest number up, and writes them all at once. So a file
    that ended before the first one started is stale.
    """
    latest = [monitor for monitor in monitors if monitor.end >= monitors[0].start]
    for earlier, later in itertools.pairwise(latest):
        if later.start > earlier.end:
            raise InputError(
                f"{later.path} starts after {earlier.path.name} ends, so it may be a restart or "
                "another run. Give each run a folder. If one went on from the other, append it to "
                "the other's file."
            )
    return latest


def _read(path: Path, column: str) -> _Monitor:
    """Read one Monitor file, with the column titled `column` as each episode's value."""
    with open_csv(path, "Monitor file", _MOST_BYTES) as file:
        text = file.file.read()
        file.file.seek(0)
        header = file.find_header(lambda titles: 3 * len({"r", "l", "t"} & set(titles)))
    lines = text.splitlines()
    is_cut = bool(lines) and text[-1] not in "\r\n"
    rows = [
        line
        for line in lines[header.line : len(lines) - is_cut]
        if line.strip(",;\t| ") and line != lines[header.line - 1] and not line.startswith("#{")
    ]
    if not rows:
        return _Monitor(path, 0.0, np.zeros((0, 3)), is_cut)
    if missing := [title for title in (column, "l", "t") if title not in header.titles]:
        raise unknown(f"column of {path}", missing[0], header.cells)
    if header.delimiter != ",":
        rows = [row.replace(",", ".") for row in rows]
    if column != "r":  # A column such as is_success holds booleans.
        rows = [row.replace("True", "1").replace("False", "0") for row in rows]
    columns = [header.titles.index(title) for title in (column, "l", "t")]
    try:
        table = np.loadtxt(
            rows, delimiter=header.delimiter, usecols=columns, comments=None, quotechar='"', ndmin=2
        )
    except ValueError as error:
        raise InputError(f"{path} has a row that is no episode: {error}") from None
    starts = (each.get("t_start") for each in _comments(text))
    start = next((each for each in starts if isinstance(each, int | float)), 0.0)
    # Make the times absolute and increasing, since they restart if a resumed run appends to a file.
    table[:, 2] = start + np.diff(table[:, 2], prepend=0).clip(min=0).cumsum()
    return _Monitor(path, start, table, is_cut)


def _comments(text: str) -> list[dict[str, Any]]:
    """Return the JSON objects that Monitor writes above its header. Joined files have several."""
    comments = []
    for match in re.finditer(r"#(\{.*\})", text):
        with contextlib.suppress(ValueError):
            comments.append(json.loads(match[1]))
    return comments
