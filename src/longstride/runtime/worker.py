"""A worker process, which runs one trial at a time, and the handle that a pool has on it."""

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

_LEAK_BYTES = 300 * 2**20  # A worker that has grown this much since its first trial is replaced.


def pickled(value: object) -> bytes:
    """Pickle a value for a worker, or raise an InputError if the user's code can't be pickled."""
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
        """Send a pickled spec and workspace to the worker, starting its process if necessary.

        `imports` names modules to import before forking. `report` receives the trial's progress.
        """
        if self.connection and _is_readable(self.connection):  # The process died while idle.
            self.stop()
        if self.connection is None:
            serve = functools.partial(_serve, self._slot)
            self.connection = self._supervisor.start(self._slot, serve, imports)
        self._report = report
        self._started: float | None = None
        with contextlib.suppress(OSError):  # If the process is dead, `outcome` will say so.
            self.connection.send_bytes(payload)

    def outcome(self) -> Outcome | None:
        """Return the running trial's outcome, or None if it has not ended. This doesn't wait.

        Each call also passes on the trial's progress reports. A trial that is past its time limit
        is killed, and gives an error outcome, as does a worker that has died.
        """
        assert self.connection is not None
        while _is_readable(self.connection):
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
        """Kill the worker's process if it has one, and return its exit code if that is known."""
        if self.connection is None:
            return None
        exit_code = self._supervisor.stop(self._slot)
        self.connection.close()
        self.connection = None
        return exit_code


def _is_readable(connection: Connection) -> bool:
    """Tell whether a message is waiting or the worker has died, in which case Windows raises."""
    try:
        return connection.poll()
    except OSError:
        return True


def _serve(slot: int, connection: Connection) -> None:
    """Run the worker's loop: receive a trial, run it, and send back its outcome.

    Each outcome is sent with a flag that says whether the worker has leaked too much memory.
    """
    with contextlib.suppress(RuntimeError):  # This is raised if there is no stderr.
        faulthandler.enable()
    np.random.seed()  # Otherwise all forks would draw the same numbers.
    first_size = 0
    with contextlib.suppress(EOFError, ConnectionError):  # The coordinator is gone.
        while True:
            outcome = _attempt_pickled(connection.recv_bytes(), slot, connection.send)
            if sys.stdout:
                sys.stdout.flush()  # A worker ends by being killed, which would lose its output.
            size = psutil.Process().memory_info().rss
            first_size = first_size or size
            connection.send((outcome, size - first_size > _LEAK_BYTES))


def _death_in_words(exit_code: int | None) -> str:
    """Describe an exit code, in words that follow "The worker died"."""
    if exit_code is None:
        return ""
    if exit_code >= 0 or sys.platform == "win32":  # Windows has no signals.
        return f" with exit status {exit_code}"
    hint = ", as when memory runs out" if -exit_code == signal.SIGKILL else ""
    return f" of signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"
