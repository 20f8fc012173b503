"""Read one run's log: Monitor files, EvalCallback's evaluations.npz, or TensorBoard's events."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError, require_extra, unknown
from longstride.stats.csv_file import open_csv

_MOST_BYTES = 2**28  # of a Monitor file
_EPISODES = 100  # that a point of a curve is the mean of, as in our own scores
_USUAL_TAGS = ("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return")
_RECORD_FRAME = 16  # bytes around each of TensorBoard's events


class Log(NamedTuple):
    steps: np.ndarray  # in order
    returns: np.ndarray  # the score that the run had at each of them
    is_cut: bool = False  # It ends in the middle of an entry.
    about: str = ""


def read_monitors(files: Sequence[Path], column: str) -> Log:
    """Join the episodes of a run's environments, in the order in which they ended."""
    read = [_monitor(path, "r" if column == "score" else column.lower()) for path in files]
    episodes = np.concatenate([rows for rows, _ in read])
    values, lengths, _ = episodes[np.argsort(episodes[:, 2], kind="stable")].T
    about = f"the last {_EPISODES} episodes in the Monitor files"
    return Log(lengths.cumsum(), _running_mean(values), any(is_cut for _, is_cut in read), about)


def _monitor(path: Path, column: str) -> tuple[np.ndarray, bool]:
    """Return each episode's value, length and time, and whether the last line is cut off."""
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
        return np.zeros((0, 3)), is_cut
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
    # The clock starts again where a resumed run went on in the same file.
    table[:, 2] = _start_of(lines[0]) + np.diff(table[:, 2], prepend=0).clip(min=0).cumsum()
    return table, is_cut


def _start_of(line: str) -> float:
    try:
        return float(json.loads(line.removeprefix("#"))["t_start"])
    except (ValueError, KeyError, TypeError):
        return 0.0


def read_evaluations(files: Sequence[Path], column: str) -> Log:
    key = "results" if column == "score" else column
    try:
        with np.load(files[0]) as arrays:
            if key not in arrays or "timesteps" not in arrays:
                raise unknown(
                    f"array of {files[0]}", key if key not in arrays else "timesteps", arrays
                )
            steps, results = arrays["timesteps"], arrays[key].astype(float)
    except InputError:
        raise
    except (EOFError, OSError, ValueError, zipfile.BadZipFile):  # It is rewritten whole each time.
        return Log(np.zeros(0), np.zeros(0), is_cut=True)
    means = np.array([each.mean() for each in results])
    return Log(steps, means, about="the last evaluation in evaluations.npz")


def read_events(files: Sequence[Path], column: str) -> Log:
    require_extra("tensorboard", "tensorboard")
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    by_tag: dict[str, list[tuple[int, float]]] = defaultdict(list)
    unread = sum(path.stat().st_size for path in files)
    for path in files:
        for record in RawEventFileLoader(str(path)).Load():
            unread -= len(record) + _RECORD_FRAME
            event = Event.FromString(record)
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    by_tag[value.tag].append((event.step, value.simple_value))
                elif (
                    value.HasField("tensor")
                    and (array := make_ndarray(value.tensor)).dtype.kind == "f"
                ):
                    by_tag[value.tag].append((event.step, float(array.mean())))
    wanted = _USUAL_TAGS if column == "score" else [column]
    tags = [tag for each in (column, *wanted) for tag in by_tag if tag.lower() == each.lower()]
    if not tags:
        return Log(np.zeros(0), np.zeros(0), unread > 0, ", ".join(by_tag))
    steps, values = np.array(sorted(by_tag[tags[0]], key=lambda pair: pair[0])).T
    if "episod" in tags[0].lower() and "mean" not in tags[0].lower():  # a value for each episode
        return Log(steps, _running_mean(values), unread > 0, f"the last {_EPISODES} of {tags[0]}")
    return Log(steps, values, unread > 0, f"the last value of {tags[0]}")


def _running_mean(values: np.ndarray) -> np.ndarray:
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - _EPISODES, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)


class Format(NamedTuple):
    pattern: str  # of its files' names
    read: Callable[[Sequence[Path], str], Log]
    metric: str


# Where runs have several, the first is taken.
EVALUATIONS = Format("evaluations*.npz", read_evaluations, "evaluation")
MONITOR = Format("*monitor*.csv", read_monitors, "final")
EVENTS = Format("*tfevents*", read_events, "final")
