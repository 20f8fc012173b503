"""Read a run's TensorBoard events, without those that a restart has made void."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError, require_extra
from longstride.stats.run_log import EPISODES, LoggedRun, refuse_steps_that_go_back

_USUAL_TAGS = ("eval/mean_reward", "rollout/ep_rew_mean", "charts/episodic_return")
_RECORD_FRAME = 16  # bytes around each event


class _Point(NamedTuple):
    step: int
    value: float
    time: float


_Points = dict[str, list[_Point]]  # by tag, in lower case


class _EventFile(NamedTuple):
    path: Path
    start: float  # the time of its first event
    points: _Points  # of the wanted tags
    tags: list[str]  # of all its numbers, as they are spelled
    purge_steps: list[int]  # Earlier files are void from each of these on.
    is_cut: bool


def read_events(files: Sequence[Path], column: str) -> LoggedRun:
    """Read the tag `column`, or else the first of the usual tags that the run has."""
    require_extra("tensorboard", "tensorboard")
    wanted = [column, *_USUAL_TAGS] if column == "score" else [column.lower()]
    read = sorted((_read(path, wanted) for path in files), key=lambda file: file.start)
    points: _Points = defaultdict(list)
    for file in read:
        for step in file.purge_steps:
            _purge(points, step)
        if (restart := _restart_step(points, file)) is not None:
            _purge(points, restart)
        for tag, own in file.points.items():
            points[tag] += own
    spellings = {tag.lower(): tag for file in read for tag in file.tags}
    if not (found := [tag for tag in wanted if points[tag]]):
        return LoggedRun(about=", ".join(spellings.values()))
    tag, is_cut = found[0], any(file.is_cut for file in read)
    steps, values, _ = np.array(points[tag]).T
    refuse_steps_that_go_back(files[0].parent, steps)
    if "episod" in tag and "mean" not in tag:  # It has a value for each episode.
        return LoggedRun(
            steps, values, f"the last {EPISODES} of {spellings[tag]}", EPISODES, is_cut
        )
    return LoggedRun(steps, values, f"the last value of {spellings[tag]}", is_cut=is_cut)


def _restart_step(earlier: _Points, file: _EventFile) -> int | None:
    """Return the step from which a file logs again what earlier ones have, if there is one."""
    restarts = []
    for tag, own in file.points.items():
        if not (own and earlier[tag]) or own[0].step > earlier[tag][-1].step:
            continue
        if own[0].time < earlier[tag][-1].time:
            raise InputError(
                f"Two event files in {file.path.parent} were written at once, and their steps of "
                f"{tag} overlap. Give each run a folder of its own."
            )
        # An attempt from step 0 has its first entry no later than its entries are apart.
        longest_gap = np.diff([point.step for point in own]).max(initial=0)
        restarts.append(0 if own[0].step <= longest_gap else own[0].step)
    return min(restarts, default=None)


def _purge(points: _Points, step: int) -> None:
    for own in points.values():
        own[:] = [point for point in own if point.step < step]


def _read(path: Path, wanted: Collection[str]) -> _EventFile:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.util.tensor_util import make_ndarray

    points: _Points = defaultdict(list)
    tags: dict[str, None] = {}
    start, purge_steps, unread = 0.0, [], path.stat().st_size
    for record in RawEventFileLoader(str(path)).Load():
        unread -= len(record) + _RECORD_FRAME
        event = Event.FromString(record)
        start = start or event.wall_time
        if event.session_log.status == SessionLog.START:  # as SummaryWriter's purge_step writes
            purge_steps.append(event.step)
            _purge(points, event.step)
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
                points[value.tag.lower()].append(_Point(event.step, number, event.wall_time))
    return _EventFile(path, start, points, list(tags), purge_steps, unread > 0)
