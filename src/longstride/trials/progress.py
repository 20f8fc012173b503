"""A study's progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from types import TracebackType
from typing import NamedTuple

from rich import progress as bars
from rich.console import Console

from longstride.errors import printable

_SECONDS_BETWEEN_LINES = 15
_SECONDS_TO_TIME = 2  # of work, before there is an estimate


class _Phase(NamedTuple):
    name: str
    started: float
    worked_before: float
    end: int  # the runs done by then


class Progress:
    def __init__(self, name: str, total: int, *, shown: bool = True) -> None:
        self.total = total
        self._name = printable(name)
        self._is_under_way = False
        self._reused = self._finished = 0
        self._shown = shown
        self._started = self._last_line = time.monotonic()
        self.phase("", total)
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._is_live = shown and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            disable=not self._is_live,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(self._name, total=total, status="starting")

    def __enter__(self) -> "Progress":
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self.total = self._done  # a search may end before its budget
            self._last_line = -_SECONDS_BETWEEN_LINES
            self.update()
        if self._is_live:
            self._bar.stop()

    def phase(self, name: str, runs: int) -> None:
        """Time the next runs apart, where they are unlike those before or after them."""
        self._phase = _Phase(
            name and f"of {name} ", time.monotonic(), self._finished, self._done + runs
        )

    def expect(self, runs_left: int, text: str) -> None:
        self.total = self._done + runs_left
        self.phase("", runs_left)
        if self._shown and text:
            self._console.print(printable(text))

    @property
    def _done(self) -> int:
        return self._reused + self._finished

    def count(self, *, reused: int = 0, finished: int = 0) -> None:
        self._reused += reused
        self._finished += finished

    def update(self, partly_done: float = 0.0) -> None:
        now, self.total = time.monotonic(), max(self.total, self._done)
        if not self._is_under_way and (so_far := self._finished + partly_done):
            # Starting the workers takes long, and only once, so the timing begins after it.
            self._is_under_way = True
            self._phase = self._phase._replace(started=now, worked_before=so_far)
        phase, done = self._phase, self._done + partly_done
        worked = self._finished + partly_done - phase.worked_before
        left = min(phase.end, self.total) - done
        status = f"{self._done}/{self.total} runs"
        if self._reused:
            status += f" ({self._reused} reused)"
        status += f", {clock(now - self._started)} spent"
        if worked > 0 and left > 0 and now - phase.started >= _SECONDS_TO_TIME:
            status += f", about {clock(left * (now - phase.started) / worked)} {phase.name}left"
        if self._is_live:
            self._bar.update(self._task, total=self.total, completed=done, status=status)
        elif self._shown and now >= self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._console.print(f"{self._name}: {status}")


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
