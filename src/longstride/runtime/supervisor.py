"""The supervisor: a process that starts workers, and kills them with all their descendants.

The coordinator is the process that runs the study. The supervisor runs none of the user's code, so
it can still clean up when the coordinator is killed while a worker is stuck in native code.

On Linux the supervisor imports slow modules such as torch once, and forks the workers. It never
computes or touches a GPU, so it has no threads or CUDA state that a fork would break. On other
systems, workers are spawned.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import loky.backend
import psutil

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
FORKS = sys.platform == "linux"  # The system libraries of macOS don't survive a fork.
_HAS_GROUPS = os.name == "posix"
_CLOSE_SECONDS = 30
_SAFE_PATH = "PYTHONSAFEPATH"
_OURS = "longstride"  # the value that shows that Longstride set that variable, and not the user
_changing_variables = threading.Lock()  # Each thread of a Dask worker starts a supervisor.

Serve = Callable[[Connection], None]


class Supervisor:
    """The coordinator's handle on the supervisor process, which starts with the first worker."""

    def __init__(self) -> None:
        self._process: Any = None

    def start(self, slot: int, serve: Serve, imports: Sequence[str]) -> Connection:
        """Start worker number `slot`, which runs `serve`, and return a connection to it.

        Where workers are forked, the supervisor first imports the modules named in `imports`.
        """
        if self._process is None or not self._process.is_alive():
            self._launch()
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            self._control.send((slot, serve, imports))
            send_handle(self._control, theirs.fileno(), self._process.pid)
        return ours

    def stop(self, slot: int) -> int | None:
        """Kill worker number `slot` and its descendants, and return its exit code if known."""
        with contextlib.suppress(EOFError, OSError):
            self._control.send((slot, None, ()))
            return self._control.recv()
        return None

    def close(self) -> None:
        """End the supervisor process, and with it all the workers."""
        if self._process is not None:
            self._control.close()
            self._process.join(_CLOSE_SECONDS)
            if self._process.is_alive():
                _kill_family(self._process)

    def _launch(self) -> None:
        self._control, theirs = multiprocessing.Pipe()
        with theirs:
            # Unlike the standard library's, loky's processes don't run the user's script again.
            process = loky.backend.get_context("loky").Process(
                target=_supervise,
                args=(theirs, os.getpid(), FORKS),
                env=dict.fromkeys(_THREAD_VARIABLES, "1"),
            )
            _spawn(process)
        self._process = process  # Only a process that has started can be joined.


def _spawn(process: BaseProcess) -> None:
    """Start a process in a new Python that doesn't have the current folder on its import path.

    The current folder may be somebody else's run folder, whose `loky.py` would be imported in place
    of the library. The helper processes that loky starts are protected too.
    """
    with _changing_variables:
        os.environ[_SAFE_PATH] = os.environ.get(_SAFE_PATH) or _OURS
        try:
            process.start()
        finally:
            _unset_safe_path()


def _unset_safe_path() -> None:
    """Remove PYTHONSAFEPATH from the environment variables, if it was Longstride that set it.

    Scripts that a user's environment starts can then import from their own folder, as usual.
    """
    if os.environ.get(_SAFE_PATH) == _OURS:
        del os.environ[_SAFE_PATH]


def _supervise(control: Connection, coordinator: int, forks: bool) -> None:
    """Run the supervisor's loop, which starts and stops workers until the coordinator is gone.

    `coordinator` is a process id. Each message on `control` is (slot, serve, imports), where a
    `serve` of None asks to stop that slot's worker.
    """
    _leave_group(getattr(os, "setsid", None))  # This outlasts a kill of the coordinator's group.
    workers: dict[int, BaseProcess] = {}
    exit_codes: dict[int, int | None] = {}
    try:
        while coordinator in (parent.pid for parent in psutil.Process().parents()):
            for slot in [slot for slot, worker in workers.items() if not worker.is_alive()]:
                exit_codes[slot] = _kill_family(workers.pop(slot))
            if not control.poll(0.5):
                continue
            slot, serve, imports = control.recv()
            if slot in workers:
                exit_codes[slot] = _kill_family(workers.pop(slot))
            if serve is None:
                control.send(exit_codes.pop(slot, None))
            else:
                workers[slot] = _start(control, serve, imports, forks)
    except (EOFError, ConnectionError):
        pass
    finally:
        for worker in workers.values():
            _kill_family(worker)
    os._exit(0)  # A normal exit would keep the coordinator waiting while torch shuts down.


def _start(control: Connection, serve: Serve, imports: Sequence[str], forks: bool) -> BaseProcess:
    """Fork or spawn a worker, and give it the connection whose handle arrives next on `control`."""
    with type(control)(recv_handle(control)) as connection:
        for name in imports if forks else ():
            with contextlib.suppress(Exception):  # The trial will report a failed import.
                importlib.import_module(name)
        gc.freeze()  # Otherwise each worker's collector would copy the pages that they share.
        context = multiprocessing.get_context("fork") if forks else loky.backend.get_context("loky")
        worker = context.Process(target=_work, args=(serve, connection, control if forks else None))
        if forks:
            worker.start()
        else:
            _spawn(worker)
    return worker


def _work(serve: Serve, connection: Connection, inherited: Connection | None) -> None:
    """Set up a new worker process, and run `serve` in it.

    `inherited` is a fork's copy of the supervisor's control connection, which must be closed.
    """
    _leave_group(getattr(os, "setpgrp", None))
    _unset_safe_path()
    if inherited is not None:
        inherited.close()
    if _HAS_GROUPS:  # A process that an environment starts must not keep the connection alive.
        os.set_inheritable(connection.fileno(), False)
    serve(connection)


def _leave_group(leave: Callable[[], None] | None) -> None:
    """Ignore Ctrl-C, and move to a new process group by calling `leave`, if the system has it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The coordinator handles Ctrl-C.
    if leave:
        leave()


def _kill_family(process: BaseProcess) -> int | None:
    """Kill a process, its descendants and its process group, and return its exit code.

    Both are needed: a descendant may have left the group, and an orphan is no longer a descendant.
    """
    assert process.pid is not None
    family = []
    if process.is_alive():
        with contextlib.suppress(psutil.Error):
            family = [root := psutil.Process(process.pid)]
            family += root.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    if _HAS_GROUPS:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.join(1)  # The wait is limited, since a process that is stuck in a driver can't die.
    return process.exitcode
