"""Show a study's progress on stderr, and warn when one of its trials has stalled."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from types import TracebackType
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from longstride.errors import printable
from longstride.runtime.record import Record
from longstride.runtime.trial import Status

_SECONDS_BETWEEN_LINES = 15
# There is no estimate until the pace has been timed for so long, and on so much of the work.
_SECONDS_TO_TIME, _SHARE_TO_TIME = 10, 0.2
_BAR_WIDTH = 12
_COMPILING = "Compiling the learner for this machine. Later runs will start sooner."
_PATIENCE = 5  # times the longest silence that a trial has come back from
_CHECK_SECONDS = 1

logger = logging.getLogger(__name__)


class Phase(NamedTuple):
    """A part of a study whose runs are counted and timed apart from the others."""

    name: str = ""
    runs: int = 0  # Give this only if they cost about the same, since it brings an estimate.
    is_one_agent: bool = False  # Its steps, return and speed are then shown in place of the runs.
    notes: Callable[[Sequence[Record]], list[str]] | None = None  # on the runs that have ended


class Progress:
    """A display that a terminal redraws, and that a pipe gets as plain lines now and then."""

    def __init__(
        self, name: str, total: int, *, shown: bool = True, limit: float = math.inf
    ) -> None:
        """`total` is the number of runs, and `limit` the most seconds that they may take."""
        self._name, self._shown, self._limit = name, shown, limit
        self._started = self._last_line = time.monotonic()
        self._is_compiling = self._has_compiled = False
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        is_live = self._console.is_jupyter or self._console.is_interactive
        self._live = Live(console=self._console, refresh_per_second=2) if is_live else None
        self._begin(Phase(runs=total))

    def __enter__(self) -> "Progress":
        if self._shown and self._live:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self._end_phase()
        if self._shown and self._live:
            self._live.stop()

    def phase(self, phase: Phase) -> None:
        if self._asked:
            self._end_phase()
        self._begin(phase)
        self.update()

    def _begin(self, phase: Phase) -> None:
        self._phase, self._learning = phase, Status()
        self._asked = self._reused = self._finished = 0
        self._ended: list[Record] = []
        self._notes = phase.notes([]) if phase.notes else []
        self._timed_from: tuple[float, float] | None = None  # a time, and the work done by then

    def _end_phase(self) -> None:
        self._phase = self._phase._replace(runs=0)  # A search may end before its budget.
        self._last_line = -math.inf
        self.update()

    def count(self, *, asked: int = 0, reused: int = 0, finished: int = 0) -> None:
        self._asked += asked
        self._reused += reused
        self._finished += finished

    def note_ended(self, record: Record) -> None:
        if self._phase.notes:
            self._ended.append(record)
            self._notes = self._phase.notes(self._ended)

    def note_status(self, status: Status) -> None:
        if status.steps:
            self._learning = status
        self._is_compiling = status.is_compiling
        if status.is_compiling:
            self._timed_from = None
            if self._shown and not self._has_compiled:
                self._console.print(_COMPILING)
            self._has_compiled = True

    def update(self, partly_done: float = 0.0) -> None:
        if not self._shown:
            return
        now, total = time.monotonic(), max(self._phase.runs, self._asked)
        done = self._reused + self._finished + partly_done
        status, spent = self._status(total), now - self._started
        times = f"{clock(spent)} spent{self._time_left(now, self._finished + partly_done)}"
        if self._live:
            is_by_time = self._phase.is_one_agent and self._limit < math.inf
            share = spent / self._limit if is_by_time else done / (total or 1)
            self._live.update(self._drawn(share, times, [status, *self._notes]))
        elif now >= self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = now
            for line in [f"{self._name}: {status}, {times}", *self._notes]:
                self._console.print(printable(line), soft_wrap=True)

    def _status(self, total: int) -> str:
        learning, parts = self._learning, [self._phase.name] if self._phase.name else []
        if self._phase.is_one_agent and learning.steps:
            # Under a time limit, the number of steps is not known beforehand.
            of = f"/{learning.total_steps:,}" if self._limit == math.inf else ""
            parts.append(f"{learning.steps:,}{of} steps")
            if learning.recent_return is not None:
                parts.append(f"recent return {learning.recent_return:.4g}")
            parts.append(f"{learning.steps_per_second:,.0f} steps/s")
        elif self._phase.is_one_agent:
            parts.append("reused" if self._reused else "starting")
        elif total:
            reused = f" ({self._reused} reused)" if self._reused else ""
            parts.append(f"{self._reused + self._finished}/{total} runs{reused}")
        return ", ".join(parts)

    def _time_left(self, now: float, worked: float) -> str:
        """Return the time limit, or else an estimate for this phase once it can be trusted."""
        if self._limit < math.inf:
            return f" of {clock(self._limit)}"
        if self._timed_from is None:  # Starting the workers and compiling don't show the pace.
            self._timed_from = (now, worked) if worked and not self._is_compiling else None
            return ""
        seconds, timed = now - self._timed_from[0], worked - self._timed_from[1]
        to_do = self._phase.runs - self._reused
        if seconds < _SECONDS_TO_TIME or timed < _SHARE_TO_TIME * to_do or worked >= to_do:
            return ""
        of = f"of {self._phase.name} " if self._phase.name else ""
        return f", about {clock((to_do - worked) * seconds / timed)} {of}left"

    def _drawn(self, share: float, times: str, lines: list[str]) -> Group:
        """Lay the display out. A line that is too long is cut, so that it keeps its height."""
        name = _one_line(self._name)
        name.truncate(
            max(8, self._console.width - _BAR_WIDTH - len(times) - 2), overflow="ellipsis"
        )
        head = Table.grid(padding=(0, 1))
        head.add_row(name, ProgressBar(1, share, _BAR_WIDTH), _one_line(times))
        return Group(head, *map(_one_line, lines))


def _one_line(text: str) -> Text:
    return Text(printable(text).replace("\n", " "), no_wrap=True, overflow="ellipsis")


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class _Running(NamedTuple):
    started: float
    heard: float
    share: float
    quiet_seconds: float


class Activity:
    def __init__(self) -> None:
        self._running: dict[str, _Running] = {}
        self._longest_silence = self._next_warning = 0.0
        self._finished, self._finished_seconds = 0, 0.0

    def note(self, key: str, quiet_seconds: float, share: float) -> None:
        now = time.monotonic()
        last = self._running.get(key, _Running(now, now, share, quiet_seconds))
        self._longest_silence = max(self._longest_silence, now - last.heard)
        self._running[key] = last._replace(heard=now, share=max(share, last.share))

    def end(self, key: str, *, has_failed: bool) -> None:
        if (last := self._running.pop(key, None)) and not has_failed:
            now = time.monotonic()
            self._longest_silence = max(self._longest_silence, now - last.heard)
            self._finished += 1
            self._finished_seconds += now - last.started

    def partly_done(self) -> float:
        """Sum the running trials' progress. One that reports none is timed by earlier trials."""
        now, rate = time.monotonic(), self._finished / (self._finished_seconds or 1)
        return sum(
            each.share or min(1.0, rate * (now - each.started)) for each in self._running.values()
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch for stalled trials from a thread, since a trial may hang in this process."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(_CHECK_SECONDS):
                self.warn_if_stalled()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def warn_if_stalled(self) -> None:
        now, usual = time.monotonic(), _PATIENCE * self._longest_silence
        stalled = {
            key: now - each.heard
            for key, each in self._running.copy().items()
            if now - each.heard > max(each.quiet_seconds, usual)
        }
        if stalled and now >= self._next_warning:
            key = max(stalled, key=stalled.__getitem__)
            self._next_warning = now + stalled[key]
            logger.warning(
                "Trial %s has shown no progress for %s%s. It may be stuck. With a limit such as "
                "--trial-time 30m, a trial that takes longer counts as crashed.",
                key,
                clock(stalled[key]),
                f", and is one of {len(stalled)} such" if len(stalled) > 1 else "",
            )
