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
    path: Path
    start: float  # in seconds since 1970
    episodes: np.ndarray  # a row of value, length and end time for each
    is_cut: bool

    @property
    def end(self) -> float:
        return float(self.episodes[-1, 2])


def names_evaluation(name: str) -> bool:
    """Tell whether the name of a file or folder says that it is of evaluation episodes.

    >>> [names_evaluation(name) for name in ("eval_monitor.csv", "Test0", "latest")]
    [True, True, False]
    """
    return any(map(_EVALUATION.fullmatch, words_of(name)))


def without_evaluations(files: Sequence[Path]) -> list[Path]:
    """Return the Monitor files of training, or all of them if the run has no such file."""
    return [path for path in files if not names_evaluation(path.name)] or list(files)


def env_ids(path: Path) -> set[str]:
    """Return the environments that a Monitor file names. One that has no id is logged as None."""
    with open_csv(path, "Monitor file", _MOST_BYTES) as file:
        return {str(each.get("env_id")) for each in _comments(file.file.read())} - {"None", ""}


def read_monitors(files: Sequence[Path], column: str) -> LoggedRun:
    """Join the episodes of a run's environments, in the order in which they ended."""
    files = sorted(without_evaluations(files), key=_numbers_in)
    for path in files:
        if _series_of(path) != _series_of(files[0]):
            raise InputError(
                f"{files[0]} and {path.name} are not numbered copies of one environment. Give a "
                "pattern that matches the files to score, or move the others away."
            )
    monitors = [_read(path, "r" if column == "score" else column.lower()) for path in files]
    kept = _of_last_attempt([each for each in monitors if len(each.episodes)])
    if not kept:
        return LoggedRun()
    episodes = np.concatenate([each.episodes for each in kept])
    values, lengths, _ = episodes[np.argsort(episodes[:, 2], kind="stable")].T
    role = "evaluation episodes" if names_evaluation(files[0].name) else "episodes"
    about = f"the last {EPISODES} {role} in the Monitor files"
    return LoggedRun(lengths.cumsum(), values, about, EPISODES, any(each.is_cut for each in kept))


def _numbers_in(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _series_of(path: Path) -> tuple[str, list[str]]:
    """Return what the names of one vector environment's files share: their words and any seed."""
    name = path.name.lower()
    return re.sub(r"\d+", "0", name), re.findall(r"seed[-_=]?(\d+)", name)


def _of_last_attempt(monitors: list[_Monitor]) -> list[_Monitor]:
    """Leave out the files that an earlier attempt with more environments left behind.

    Each attempt writes its files anew from the lowest number up, and they all run at once.
    """
    kept = [each for each in monitors if each.end >= monitors[0].start]
    for earlier, later in itertools.pairwise(kept):
        if later.start > earlier.end:
            raise InputError(
                f"{later.path} starts after {earlier.path.name} ends, so it may be a restart or "
                "another run. Give each run a folder. If one went on from the other, append it to "
                "the other's file."
            )
    return kept


def _read(path: Path, column: str) -> _Monitor:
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
    if column != "r":  # such as is_success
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
    # The clock starts again where a resumed run went on in the same file.
    table[:, 2] = start + np.diff(table[:, 2], prepend=0).clip(min=0).cumsum()
    return _Monitor(path, start, table, is_cut)


def _comments(text: str) -> list[dict[str, Any]]:
    """Return the JSON that Monitor writes above its header. Joined files have several."""
    comments = []
    for match in re.finditer(r"#(\{.*\})", text):
        with contextlib.suppress(ValueError):
            comments.append(json.loads(match[1]))
    return comments
