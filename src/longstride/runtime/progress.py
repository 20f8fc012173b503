"""Show a study's progress on stderr, and warn when one of its trials has stalled."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from types import TracebackType
from typing import NamedTuple

from rich import progress as bars
from rich.console import Console

from longstride.errors import printable

_SECONDS_BETWEEN_LINES = 15
_SECONDS_TO_TIME = 2  # of work, before there is an estimate
_PATIENCE = 5  # times the longest silence that a trial has come back from
_CHECK_SECONDS = 1

logger = logging.getLogger(__name__)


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
        self._running[key] = last._replace(heard=now, share=share)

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
