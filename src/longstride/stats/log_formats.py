"""The kinds of training log that `verdict` reads, and the readers of two of them.

The readers of Monitor files and TensorBoard events have modules of their own.
"""

import io
import math
import zipfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError, unknown
from longstride.stats.csv_file import CsvFile, is_missing, number_reader, open_csv
from longstride.stats.event_file import read_events
from longstride.stats.monitor_file import read_monitors
from longstride.stats.run_log import LoggedRun, refuse_steps_that_go_back

_MOST_BYTES = 2**28  # the largest progress.csv that is read
_STEPS = "time/total_timesteps"
_USUAL_COLUMNS = ("rollout/ep_rew_mean", "eval/mean_reward")


def read_evaluations(files: Sequence[Path], column: str) -> LoggedRun:
    """Read the mean of each evaluation from the evaluations.npz of SB3's EvalCallback.

    `column` names the array to average, and "score" means the returns. A damaged file gives an
    empty log.
    """
    path, key = _only(files), "results" if column == "score" else column
    try:
        with np.load(path) as arrays:
            if key not in arrays or "timesteps" not in arrays:
                raise unknown(f"array of {path}", key if key not in arrays else "timesteps", arrays)
            steps, results = arrays["timesteps"], arrays[key].astype(float)
    except InputError:
        raise
    except (EOFError, OSError, ValueError, zipfile.BadZipFile):
        # The callback rewrites the whole file each time, so an interrupted write leaves nothing.
        return LoggedRun()
    if len(steps) != len(results):
        raise InputError(f"{path} has {len(steps)} timesteps, but {len(results)} rows of {key}.")
    refuse_steps_that_go_back(path, steps)
    means = np.array([each.mean() for each in results])
    return LoggedRun(steps, means, "the last evaluation in evaluations.npz")


def read_progress(files: Sequence[Path], column: str) -> LoggedRun:
    """Read one column from the progress.csv of Stable-Baselines3's logger.

    For the default `column`, "score", that is the mean training return, or else the mean evaluation
    return. The logger fills only some cells of each row, so rows without the value are skipped.
    """
    with open_csv(path := _only(files), "progress file", _MOST_BYTES) as opened:
        text = opened.file.read()
    file = CsvFile(path, io.StringIO(text, newline=""))
    header = file.find_header(lambda titles: 3 * (_STEPS in titles))
    titles = header.titles
    wanted = _USUAL_COLUMNS if column == "score" else [column.lower()]
    if not (available := [title for title in wanted if title in titles]):
        return LoggedRun(about=", ".join(header.cells))
    if _STEPS not in titles:
        raise file.error(header.line, f"the header lacks {_STEPS}")
    at_step, at_value = titles.index(_STEPS), titles.index(available[0])
    read_step = number_reader(header.delimiter, _STEPS)
    read_value = number_reader(header.delimiter, available[0])
    entries = []

    def take(row: list[str], line: int) -> None:
        if cell := row[at_value].strip():
            entries.append(
                (read_step(row[at_step]), math.nan if is_missing(cell) else read_value(cell))
            )

    # A last line without an end may be cut off. The cells before its last one are whole.
    unended = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
    is_cut = bool(unended) and unended.count(header.delimiter) <= max(at_step, at_value)
    if is_cut:
        file.file.truncate(len(text) - len(unended))
    file.read_rows(header, take)
    steps, values = np.array(entries).reshape(-1, 2).T
    refuse_steps_that_go_back(path, steps)
    return LoggedRun(
        steps, values, f"the last value of {available[0]}" if entries else "", is_cut=is_cut
    )


def _only(files: Sequence[Path]) -> Path:
    """Return the only file in `files`, or raise InputError if there are several."""
    if len(files) > 1:
        raise InputError(
            f"{files[0].parent} has both {files[0].name} and {files[1].name}. Give a pattern that "
            "matches the files to score."
        )
    return files[0]


class Format(NamedTuple):
    """A kind of training log: how its files are named, and how to read them."""

    pattern: str  # a glob pattern for the names of its files
    read: Callable[[Sequence[Path], str], LoggedRun]  # takes a run's files and the column to read
    metric: str  # "evaluation" if its scores are from evaluation episodes, and otherwise "final"

    def matches(self, path: Path) -> bool:
        """Tell whether a path is a log of this kind."""
        return fnmatch(path.name.lower(), self.pattern) and path.name[0] != "." and path.is_file()

    def files_under(self, path: Path) -> list[Path]:
        """Return the logs of this kind in a folder, at any depth, or the path if it is one."""
        return sorted(filter(self.matches, path.rglob("*") if path.is_dir() else [path]))


EVALUATIONS = Format("evaluations*.npz", read_evaluations, "evaluation")
MONITOR = Format("*monitor*.csv", read_monitors, "final")
EVENTS = Format("*tfevents*", read_events, "final")
PROGRESS = Format("progress*.csv", read_progress, "final")
FORMATS = (EVALUATIONS, MONITOR, EVENTS, PROGRESS)  # in order of preference
