"""Read a run's scores from its TensorBoard event files.

A run that was restarted has several files. Where a later file logs steps again, the earlier entries
from that step on are dropped.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError, require_extra
from longstride.stats.run_log import EPISODES, LoggedRun, refuse_steps_that_go_back

_USUAL_TAGS = ("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return")
_RECORD_FRAME = 16  # the bytes of length and checksums that surround each event


class _Scalar(NamedTuple):
    """One logged value, with its training step and its wall-clock time."""

    step: int
    value: float
    time: float


_ScalarsByTag = dict[str, list[_Scalar]]  # The tags are in lower case.


class _EventFile(NamedTuple):
    """The contents of one TensorBoard event file."""

    path: Path
    start: float  # the wall-clock time of the first event
    scalars: _ScalarsByTag  # the values of the wanted tags
    tags: list[str]  # the tags of all numbers in the file, as they are spelled
    purge_steps: list[int]  # steps from which the entries of earlier files must be dropped
    is_cut: bool  # whether the file ends in the middle of an event


def read_events(files: Sequence[Path], column: str) -> LoggedRun:
    """Read the values of one tag from a run's TensorBoard event files.

    The tag is `column`. For the default, "score", it is the first usual tag of returns that the run
    has. If the tag is missing, the result is empty and lists the tags that there are.
    """
    require_extra("tensorboard", "tensorboard")
    wanted = [column, *_USUAL_TAGS] if column == "score" else [column.lower()]
    event_files = sorted((_read(path, wanted) for path in files), key=lambda file: file.start)
    scalars: _ScalarsByTag = defaultdict(list)
    for file in event_files:
        for step in file.purge_steps:
            _purge(scalars, step)
        if (restart := _restart_step(scalars, file)) is not None:
            _purge(scalars, restart)
        for tag, series in file.scalars.items():
            scalars[tag] += series
    spellings = {tag.lower(): tag for file in event_files for tag in file.tags}
    if not (available := [tag for tag in wanted if scalars[tag]]):
        return LoggedRun(about=", ".join(spellings.values()))
    tag, is_cut = available[0], any(file.is_cut for file in event_files)
    steps, values, _ = np.array(scalars[tag]).T
    refuse_steps_that_go_back(files[0].parent, steps)
    if "episod" in tag and "mean" not in tag:  # Such a tag has a value for each episode.
        return LoggedRun(
            steps, values, f"the last {EPISODES} of {spellings[tag]}", EPISODES, is_cut
        )
    return LoggedRun(steps, values, f"the last value of {spellings[tag]}", is_cut=is_cut)


def _restart_step(earlier: _ScalarsByTag, file: _EventFile) -> int | None:
    """Return the step from which `file` logs again what earlier files logged, or None.

    Files whose steps overlap and that were written at the same time raise InputError.
    """
    restarts = []
    for tag, series in file.scalars.items():
        if not (series and earlier[tag]) or series[0].step > earlier[tag][-1].step:
            continue
        if series[0].time < earlier[tag][-1].time:
            raise InputError(
                f"Two event files in {file.path.parent} were written at once, and their steps of "
                f"{tag} overlap. Give each run a folder of its own."
            )
        # If the first entry is within one logging interval of step 0, the run started afresh.
        longest_gap = np.diff([scalar.step for scalar in series]).max(initial=0)
        restarts.append(0 if series[0].step <= longest_gap else series[0].step)
    return min(restarts, default=None)


def _purge(scalars: _ScalarsByTag, step: int) -> None:
    """Delete, in place, every tag's values at `step` and later."""
    for series in scalars.values():
        series[:] = [scalar for scalar in series if scalar.step < step]


def _read(path: Path, wanted: Collection[str]) -> _EventFile:
    """Read one event file, and keep the values of the `wanted` tags, given in lower case."""
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.util.tensor_util import make_ndarray

    scalars: _ScalarsByTag = defaultdict(list)
    tags: dict[str, None] = {}
    start, purge_steps, unread = 0.0, [], path.stat().st_size
    for record in RawEventFileLoader(str(path)).Load():
        unread -= len(record) + _RECORD_FRAME
        event = Event.FromString(record)
        start = start or event.wall_time
        if event.session_log.status == SessionLog.START:  # SummaryWriter's purge_step writes this.
            purge_steps.append(event.step)
            _purge(scalars, event.step)
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif (
                value.HasField("tensor") and (array := make_ndarray(value.tensor)).dtype.kind == "f"
            ):
                number = float(array.mean())
            else:
                continue
            tags[value.tag] = None
            if value.tag.lower() in wanted:
                scalars[value.tag.lower()].append(_Scalar(event.step, number, event.wall_time))
    return _EventFile(path, start, scalars, list(tags), purge_steps, unread > 0)
