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
# The time left is estimated only after this many seconds, and this share of the work, were timed.
_MIN_TIMED_SECONDS, _MIN_TIMED_SHARE = 10, 0.2
_BAR_WIDTH = 12
_COMPILING = "Compiling the learner for this machine. Later runs will start sooner."
_PATIENCE = 5  # A trial seems stalled once its silence is this many times the longest so far.
_CHECK_SECONDS = 1

logger = logging.getLogger(__name__)


class Phase(NamedTuple):
    """A part of a study, such as its confirmation, that the progress display counts on its own."""

    name: str = ""
    # The expected number of runs. The time left is estimated from it, so give it only if the runs
    # cost about the same.
    runs: int = 0
    # Whether to show one agent's steps, return and speed, and no run count.
    is_one_agent: bool = False
    # A function from the records of the phase's ended runs to extra lines to show.
    notes: Callable[[Sequence[Record]], list[str]] | None = None


class Progress:
    """A study's progress display: a live bar in a terminal, and occasional lines in a pipe."""

    def __init__(
        self, name: str, total: int, *, shown: bool = True, limit: float = math.inf
    ) -> None:
        """`total` is the expected number of runs, and `limit` the study's time limit in seconds."""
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
        """End the present phase, and start counting runs from zero for a new one."""
        if self._asked:
            self._end_phase()
        self._begin(phase)
        self.update()

    def _begin(self, phase: Phase) -> None:
        self._phase, self._latest_status = phase, Status()
        self._asked = self._reused = self._finished = 0
        self._ended: list[Record] = []
        self._notes = phase.notes([]) if phase.notes else []
        self._timed_from: tuple[float, float] | None = None  # (a time, the runs done by then)

    def _end_phase(self) -> None:
        self._phase = self._phase._replace(runs=0)  # A search may end before its budget.
        self._last_line = -math.inf
        self.update()

    def count(self, *, asked: int = 0, reused: int = 0, finished: int = 0) -> None:
        """Add to the phase's counts of runs that were requested, found stored, and finished."""
        self._asked += asked
        self._reused += reused
        self._finished += finished

    def note_ended(self, record: Record) -> None:
        """Recompute the phase's extra lines, given the record of a run that has just ended."""
        if self._phase.notes:
            self._ended.append(record)
            self._notes = self._phase.notes(self._ended)

    def note_status(self, status: Status) -> None:
        """Remember a running trial's latest report, and announce the first Numba compilation."""
        if status.steps:
            self._latest_status = status
        self._is_compiling = status.is_compiling
        if status.is_compiling:
            self._timed_from = None
            if self._shown and not self._has_compiled:
                self._console.print(_COMPILING)
            self._has_compiled = True

    def update(self, partly_done: float = 0.0) -> None:
        """Redraw the display. `partly_done` sums the completed fractions of the running trials."""
        if not self._shown:
            return
        now, total = time.monotonic(), max(self._phase.runs, self._asked)
        done = self._reused + self._finished + partly_done
        status, spent = self._status_line(total), now - self._started
        times = f"{clock(spent)} spent{self._time_left(now, self._finished + partly_done)}"
        if self._live:
            share = spent / self._limit if self._limit < math.inf else done / (total or 1)
            self._live.update(self._render(share, times, [status, *self._notes]))
        elif now >= self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = now
            for line in [f"{self._name}: {status}, {times}", *self._notes]:
                self._console.print(printable(line), soft_wrap=True)

    def _status_line(self, total: int) -> str:
        """Describe the phase's progress, as a count out of `total` runs or as one agent's steps."""
        latest, parts = self._latest_status, [self._phase.name] if self._phase.name else []
        if self._phase.is_one_agent and self._is_compiling:
            parts.append("compiling")
        elif self._phase.is_one_agent and latest.steps:
            # Under a time limit, the number of steps is not known beforehand.
            out_of = f"/{latest.total_steps:,}" if self._limit == math.inf else ""
            parts.append(f"{latest.steps:,}{out_of} steps")
            if latest.recent_return is not None:
                parts.append(f"recent return {latest.recent_return:.4g}")
            parts.append(f"{latest.steps_per_second:,.0f} steps/s")
        elif self._phase.is_one_agent:
            parts.append("reused" if self._reused else "starting")
        elif total:
            reused = f" ({self._reused} reused)" if self._reused else ""
            parts.append(f"{self._reused + self._finished}/{total} runs{reused}")
        return ", ".join(parts)

    def _time_left(self, now: float, worked: float) -> str:
        """Return the words that follow the time spent: the time limit, or the estimated time left.

        `worked` counts the runs done so far, with fractions. The result is empty until enough work
        has been timed.
        """
        if self._limit < math.inf:
            return f" of {clock(self._limit)}"
        if self._timed_from is None:  # Starting the workers and compiling don't show the pace.
            self._timed_from = (now, worked) if worked and not self._is_compiling else None
            return ""
        seconds, timed = now - self._timed_from[0], worked - self._timed_from[1]
        to_do = self._phase.runs - self._reused
        if seconds < _MIN_TIMED_SECONDS or timed < _MIN_TIMED_SHARE * to_do or worked >= to_do:
            return ""
        of = f"of {self._phase.name} " if self._phase.name else ""
        return f", about {clock((to_do - worked) * seconds / timed)} {of}left"

    def _render(self, share: float, times: str, lines: list[str]) -> Group:
        """Lay out the name, bar and times above `lines`. Long lines are cut, and never wrapped."""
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
    """Format a number of seconds as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


class _Running(NamedTuple):
    """What is known of a running trial's progress."""

    started: float
    heard: float  # the time of its latest report
    share: float  # the fraction of it that is done
    quiet_seconds: float  # how long it may be silent before it can count as stalled


class Activity:
    """A tracker of the running trials' reports, which sums their progress and notices stalls."""

    def __init__(self) -> None:
        self._running: dict[str, _Running] = {}
        self._longest_silence = self._next_warning = 0.0
        self._finished, self._finished_seconds = 0, 0.0

    def note(self, key: str, quiet_seconds: float, share: float) -> None:
        """Record that trial `key` has just reported that the fraction `share` of it is done.

        The trial won't count as stalled unless it is then silent for over `quiet_seconds`.
        """
        now = time.monotonic()
        last = self._running.get(key, _Running(now, now, share, quiet_seconds))
        self._longest_silence = max(self._longest_silence, now - last.heard)
        self._running[key] = last._replace(heard=now, share=max(share, last.share))

    def end(self, key: str, *, has_failed: bool) -> None:
        """Stop tracking a trial, and add its duration to the average unless it failed."""
        if (last := self._running.pop(key, None)) and not has_failed:
            now = time.monotonic()
            self._longest_silence = max(self._longest_silence, now - last.heard)
            self._finished += 1
            self._finished_seconds += now - last.started

    def partly_done(self) -> float:
        """Return the sum of the completed fractions of all running trials.

        For a trial that reports no fraction, it is estimated from the mean time of finished ones.
        """
        now, rate = time.monotonic(), self._finished / (self._finished_seconds or 1)
        return sum(
            each.share or min(1.0, rate * (now - each.started)) for each in self._running.values()
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Check for stalled trials in a background thread, for the duration of the block.

        A thread is needed because a trial that runs in this process may hang the main thread.
        """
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
        """Log a warning if a running trial has gone unusually long without reporting progress.

        The warning is repeated only once the silence has doubled.
        """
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
