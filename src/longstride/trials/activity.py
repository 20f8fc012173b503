"""How far the running trials have got, and a warning when one has stalled."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from longstride.trials.progress import clock

_PATIENCE = 5  # times the longest silence that a trial has come back from
_CHECK_SECONDS = 1

logger = logging.getLogger(__name__)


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
        """The sum of the shares. A trial that tells none is taken to be like those before it."""
        now, rate = time.monotonic(), self._finished / (self._finished_seconds or 1)
        return sum(
            each.share or min(1.0, rate * (now - each.started)) for each in self._running.values()
        )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """From a thread, since a trial that hangs may do so in this process."""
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
