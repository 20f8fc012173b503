"""A worker process, which runs one trial at a time, and the coordinator's handle on it."""

import contextlib
import dataclasses
import faulthandler
import functools
import signal
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np
import psutil

from longstride.errors import InputError
from longstride.runtime.supervisor import Supervisor
from longstride.runtime.trial import Outcome, Report, Spec, Status, Workspace, attempt

_LEAK_BYTES = 300 * 2**20  # a worker that has grown by so much since its first trial is replaced


def pickled(value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"Your code can't be sent to the workers ({error}). Make what it needs inside "
            "the function, instead of capturing it."
        ) from error


def _attempt_pickled(payload: bytes, slot: int, report: Report) -> Outcome:
    """Run a trial from its pickled spec and workspace. Unpickling imports the user's code."""

    def load() -> tuple[Spec, Workspace]:
        spec, workspace = cloudpickle.loads(payload)
        return spec, dataclasses.replace(workspace, slot=slot, report=report)

    report(Status())
    return attempt(load)


class Worker:
    """A handle on a worker process, which starts when first needed and again after it has died."""

    def __init__(self, supervisor: Supervisor, slot: int, limit: float | None) -> None:
        self._supervisor, self._slot, self._limit = supervisor, slot, limit
        self.connection: Connection | None = None

    def begin(self, payload: bytes, imports: Sequence[str], report: Report) -> None:
        if self.connection and _has_news(self.connection):  # it died while it was idle
            self.stop()
        if self.connection is None:
            serve = functools.partial(_serve, self._slot)
            self.connection = self._supervisor.start(self._slot, serve, imports)
        self._report = report
        self._started: float | None = None
        with contextlib.suppress(OSError):  # `outcome` finds that it is dead
            self.connection.send_bytes(payload)

    def outcome(self) -> Outcome | None:
        """Relay progress, enforce the time limit, and return the outcome once there is one."""
        assert self.connection is not None
        while _has_news(self.connection):
            try:
                message = self.connection.recv()
            except (EOFError, OSError):
                return Outcome(error=f"The worker died{_death_in_words(self.stop())}.")
            if not isinstance(message, Status):
                outcome, leaks = message
                if leaks:
                    self.stop()
                return outcome
            self._started = self._started or time.monotonic()
            self._report(message)
        if self._limit and self._started and time.monotonic() - self._started > self._limit:
            self.stop()
            return Outcome(error=f"The trial was stopped at its time limit of {self._limit:g} s.")
        return None

    def stop(self) -> int | None:
        if self.connection is None:
            return None
        exit_code = self._supervisor.stop(self._slot)
        self.connection.close()
        self.connection = None
        return exit_code


def _has_news(connection: Connection) -> bool:
    """Tell whether there is a message, or the worker has died. Windows raises for the latter."""
    try:
        return connection.poll()
    except OSError:
        return True


def _serve(slot: int, connection: Connection) -> None:
    with contextlib.suppress(RuntimeError):  # without a stderr
        faulthandler.enable()
    np.random.seed()  # forks would all draw the same numbers
    first_size = 0
    with contextlib.suppress(EOFError, ConnectionError):  # the coordinator is gone
        while True:
            outcome = _attempt_pickled(connection.recv_bytes(), slot, connection.send)
            if sys.stdout:
                sys.stdout.flush()  # a worker ends by being killed
            size = psutil.Process().memory_info().rss
            first_size = first_size or size
            connection.send((outcome, size - first_size > _LEAK_BYTES))


def _death_in_words(exit_code: int | None) -> str:
    if exit_code is None:
        return ""
    if exit_code >= 0 or sys.platform == "win32":  # which has no signals
        return f" with exit status {exit_code}"
    hint = ", as when memory runs out" if -exit_code == signal.SIGKILL else ""
    return f" of signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"
