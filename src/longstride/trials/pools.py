"""Places where trials run: this process, or worker processes on this machine."""

import contextlib
import dataclasses
import os
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

import loky
import psutil

from longstride.trials.spec import Outcome, Spec, Workspace, attempt

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Pool(Protocol):
    shares_disk: bool

    def capacity(self) -> int:
        """How many trials may be unfinished at once."""

    def submit(self, spec: Spec, workspace: Workspace) -> Future[Outcome]: ...

    def poll(self) -> float:
        """The sum of the shares that the running trials have done. Raises if the pool is lost."""
        return 0.0

    def close(self) -> None:
        """Stop whatever still runs."""


class ThisProcess(Pool):
    shares_disk = True

    def capacity(self) -> int:
        return 1

    def submit(self, spec: Spec, workspace: Workspace) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(attempt(spec, workspace))
        return future

    def close(self) -> None:
        return None


class Workers(Pool):
    """Worker processes that start when first needed, and stay for the next trial.

    Each has an executor of its own, because one death fails every trial of a loky executor.
    """

    shares_disk = True

    def __init__(self, count: int) -> None:
        self._count = count
        self._executors: dict[int, loky.ProcessPoolExecutor] = {}
        self._futures: dict[int, Future[Outcome]] = {}
        self._notes = tempfile.TemporaryDirectory(prefix="longstride-", ignore_cleanup_errors=True)

    def capacity(self) -> int:
        return self._count

    def submit(self, spec: Spec, workspace: Workspace) -> Future[Outcome]:
        slot = next(i for i in range(self._count) if i not in self._running())
        note = Path(self._notes.name, str(slot))
        note.unlink(missing_ok=True)
        workspace = dataclasses.replace(workspace, slot=slot, report=_Note(note))
        try:
            future = self._executors[slot].submit(attempt, spec, workspace)
        except (KeyError, loky.BrokenProcessPool):
            self._executors[slot] = loky.ProcessPoolExecutor(
                max_workers=1,
                initializer=_start_worker,
                initargs=(os.getpid(), self._notes.name),
                env=dict.fromkeys(_THREAD_VARIABLES, "1"),
            )
            future = self._executors[slot].submit(attempt, spec, workspace)
        self._futures[slot] = future
        return future

    def poll(self) -> float:
        shares = 0.0
        for slot in self._running():
            with contextlib.suppress(OSError, ValueError):  # not written yet, or half written
                shares += float(Path(self._notes.name, str(slot)).read_text())
        return shares

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)
        self._notes.cleanup()

    def _running(self) -> list[int]:
        return [slot for slot, future in self._futures.items() if not future.done()]


@dataclasses.dataclass(frozen=True)
class _Note:
    path: Path

    def __call__(self, share: float) -> None:
        with contextlib.suppress(OSError):  # a progress bar is not worth a trial
            self.path.write_text(str(share))


def _start_worker(coordinator: int, notes: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the coordinator answers Ctrl-C
    threading.Thread(target=_die_with, args=(coordinator, notes), daemon=True).start()


def _die_with(coordinator: int, notes: str) -> None:
    me = psutil.Process()
    while coordinator in (parent.pid for parent in me.parents()):
        time.sleep(0.5)
    shutil.rmtree(notes, ignore_errors=True)
    os._exit(1)
