"""Run trials on a Dask cluster.

The cluster's workers need no shared disk and no copy of the user's modules, because each trial is
sent with its input files and the user's code, and sends its output files back.
"""

import contextlib
import importlib.util
import logging
import math
import multiprocessing.connection
import multiprocessing.util
import os
import queue
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import filelock

from longstride.errors import InputError, StudyError, require_extra
from longstride.runtime.pools import POLL_SECONDS, WorkerPool
from longstride.runtime.supervisor import Supervisor
from longstride.runtime.trial import Outcome, Report, Spec, Status, Workspace
from longstride.runtime.worker import Worker, pickled
from longstride.staleness import digest
from longstride.trust import is_users
from longstride.version import __version__

_CONNECT_SECONDS = 4
_ANSWER_SECONDS = 120  # A scheduler that is silent for this long counts as lost.
_RECOUNT_SECONDS = 2  # the interval between counts of the cluster's workers
_REPORT_SECONDS = 5  # the interval between a trial's routine reports of progress
# At least this many trials may be queued, as an adaptive cluster grows with its queue.
_MIN_QUEUED = 64
_MAX_SLOTS = 256  # the most worker threads on one machine that get a slot by a lock
_LOST = (
    "The connection to the Dask scheduler is lost. Finished trials are intact, and the same "
    "command goes on from them."
)

logger = logging.getLogger(__name__)
_thread_state = threading.local()  # Each thread of a Dask worker keeps its child process here.


class _Task(NamedTuple):
    """A submitted trial: its Dask future, and the callback that receives its progress."""

    future: Any
    report: Report


class Cluster(WorkerPool):
    """A worker pool that runs trials on a Dask cluster."""

    shares_disk = False

    def __init__(self, cluster: Any, limit: float | None = None) -> None:
        """Connect to a cluster, and check that its workers have this version of Longstride.

        `cluster` is a scheduler's address, or a Dask client, which `close` leaves open. `limit` is
        the time limit of one trial, in seconds.
        """
        require_extra("cluster", "distributed")
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster
        if not hasattr(self._client, "get_executor"):
            raise InputError("Give the cluster as tcp://HOST:PORT, or as a Dask client.")
        self._limit = limit
        self._tasks: dict[str, _Task] = {}
        # Dask's threads put a trial's progress here, and None when a trial ends.
        self._events: queue.SimpleQueue[tuple[str, Sequence[Any]] | None] = queue.SimpleQueue()
        self._topic = f"longstride-{uuid.uuid4().hex}"
        self._client.subscribe_topic(self._topic, lambda event: self._events.put(event[1]))
        try:
            self._check_workers()
        except BaseException:
            self.close()
            raise

    @property
    def width(self) -> int:
        return sum(self._threads.values())

    def has_room(self) -> bool:
        return len(self._tasks) < max(_MIN_QUEUED, 2 * self.width)

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        payload = _with_users_code((spec, workspace.to_send()))
        self._raise_if_lost()
        arguments = payload, key, self._topic, self._limit
        future = self._client.submit(_remote_attempt(), *arguments, pure=False)
        future.add_done_callback(lambda _: self._events.put(None))
        self._tasks[key] = _Task(future, workspace.report)

    def poll(self) -> dict[str, Outcome]:
        with contextlib.suppress(queue.Empty):
            event = self._events.get(timeout=POLL_SECONDS)
            while True:
                if event and event[0] in self._tasks:
                    self._tasks[event[0]].report(Status(*event[1]))
                event = self._events.get_nowait()
        self._raise_if_lost()
        if time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
            self._recount_workers()
        ended = {}
        for key, task in list(self._tasks.items()):
            if task.future.done() and (outcome := self._outcome(task.future)):
                ended[key] = outcome
                del self._tasks[key]
        return ended

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.unsubscribe_topic(self._topic)
                for task in self._tasks.values():
                    task.future.release()  # Releasing a future cancels its task.
        if self._owns_client:
            # Closing cancels the client's try at reconnecting, which Dask logs with a traceback.
            with contextlib.suppress(OSError), _silenced("distributed.client"):
                self._client.close(timeout=_CONNECT_SECONDS)

    def _outcome(self, future: Any) -> Outcome | None:
        """Return a finished Dask future's outcome, or None if Dask will run the trial again."""
        try:
            return future.result(timeout=_ANSWER_SECONDS)
        except TimeoutError:  # The worker that held the result has just been lost.
            return None
        except Exception as error:
            self._raise_if_lost()
            reason = " ".join(str(error).split())
            return Outcome(error=f"The worker died or could not start the trial: {reason}")

    def _raise_if_lost(self) -> None:
        if self._client.status != "running":
            raise StudyError(_LOST)

    def _count_workers(self) -> None:
        """Ask the Dask scheduler for each worker's number of threads, and store the answer."""
        try:
            self._threads: dict[str, int] = self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
        except OSError as error:
            raise StudyError(_LOST) from error
        self._counted_at = time.monotonic()

    def _recount_workers(self) -> None:
        """Count the workers again, and warn if the last one has just gone."""
        had_workers = bool(self._threads)
        self._count_workers()
        if had_workers and not self._threads:
            logger.warning(
                "The cluster has lost all its workers. Trials will wait for new ones. If you stop "
                "the study, the same command goes on from its finished trials."
            )

    def _check_workers(self) -> None:
        """Refuse workers that lack this version of Longstride, and warn if there are no workers."""
        for worker, complaint in self._client.run(_remote_version_check()).items():
            if complaint:
                raise InputError(f"The Dask worker {worker} {complaint}")
        self._count_workers()
        if not self._threads:
            logger.warning("The cluster has no workers yet. Trials will wait for them.")


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't reach a Dask scheduler at {address}: {error}. Start one with "
            "`dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from error


@contextlib.contextmanager
def _silenced(name: str) -> Iterator[None]:
    """Disable the logger with this name for the duration of the block."""
    silenced = logging.getLogger(name)
    was_disabled, silenced.disabled = silenced.disabled, True
    try:
        yield
    finally:
        silenced.disabled = was_disabled


def _with_users_code(value: object) -> bytes:
    """Pickle a value with the code of the user's modules inside, so workers needn't import them."""
    by_value = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
    modules = [m for name, m in list(sys.modules.items()) if is_users(m) and m.__name__ == name]
    modules = [module for module in modules if module.__name__ not in by_value]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return pickled(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


# The next two functions return nested functions, because cloudpickle sends those as code and not
# by name. They can therefore run on a worker where Longstride is not installed.


def _remote_version_check() -> Callable[[], str]:
    """Return a function that says what is wrong with a worker's Longstride version, or gives ""."""
    ours = __version__

    def complaint() -> str:
        try:
            from longstride.version import __version__ as theirs
        except ImportError:
            return f"has no Longstride. Install version {ours} there."
        return "" if theirs == ours else f"has Longstride {theirs}. Install version {ours} there."

    return complaint


def _remote_attempt() -> Callable[..., Outcome]:
    """Return the function that Dask runs for a trial: a version check, then `attempt_on_dask`."""
    complaint = _remote_version_check()

    def trial(*arguments: Any) -> Outcome:
        if text := complaint():  # A worker may have joined since the first check.
            raise RuntimeError(f"A Dask worker {text}")
        run = importlib.import_module("longstride.runtime.cluster").attempt_on_dask

        return run(*arguments)

    return trial


def attempt_on_dask(payload: bytes, key: str, topic: str, limit: float | None) -> Outcome:
    """Run a pickled trial from inside a Dask worker, and return its outcome.

    The trial runs in a child process, so that it can be stopped after `limit` seconds. If that
    process dies, Dask neither repeats the trial nor blames the other queued tasks. Progress is
    published under the trial's `key` on the scheduler's event `topic`, which is unique to the
    study.
    """
    from distributed import get_worker

    worker, reported_at, last = get_worker(), -math.inf, Status()

    def report(status: Status) -> None:
        nonlocal reported_at, last
        has_changed = (status.is_compiling, not status.steps) != (last.is_compiling, not last.steps)
        is_news = has_changed or (status.share == 1 and status != last)
        if is_news or time.monotonic() >= reported_at + _REPORT_SECONDS:
            reported_at, last = time.monotonic(), status
            worker.log_event(topic, (key, tuple(status)))

    child = _child_for(topic, limit, Path(worker.local_directory).parent)
    child.begin(payload, (), report)
    while (outcome := child.outcome()) is None:
        assert child.connection is not None
        multiprocessing.connection.wait([child.connection], POLL_SECONDS)
    return outcome


def _child_for(topic: str, limit: float | None, scratch: Path) -> Worker:
    """Return this Dask thread's child process, which is reused for all trials of one study."""
    if getattr(_thread_state, "topic", None) != topic:
        if hasattr(_thread_state, "close"):
            _thread_state.close()
        # Dask's nanny makes its worker a daemon. Python forbids a daemon to have children, since
        # they could be left behind, but our supervisor ends them.
        multiprocessing.current_process().daemon = False
        if not hasattr(_thread_state, "slot"):
            _thread_state.slot, _thread_state.lock = _claim_slot(scratch)
        supervisor = Supervisor()
        _thread_state.topic, _thread_state.child = (
            topic,
            Worker(supervisor, _thread_state.slot, limit),
        )
        # A finaliser also runs at exit, before the Dask worker waits for its children.
        _thread_state.close = multiprocessing.util.Finalize(None, supervisor.close, exitpriority=0)
    return _thread_state.child


def _claim_slot(scratch: Path) -> tuple[int, filelock.BaseFileLock | None]:
    """Claim this machine's lowest free worker number, and return it with the lock that holds it.

    That number, the slot, decides which GPU a thread uses. The threads of all Dask workers on a
    machine are numbered from 0, by lock files in their shared `scratch` folder. A worker that was
    given its own GPUs, as by dask-cuda or Slurm, numbers its threads separately.
    """
    gpus = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])
    with contextlib.suppress(OSError, NotImplementedError):  # The folder may have no locks.
        for slot in range(_MAX_SLOTS):
            lock = filelock.FileLock(scratch / f"longstride-{gpus}-{slot}.lock", thread_local=False)
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                return slot, lock
    return threading.get_native_id(), None  # Any number spreads the threads over the GPUs.
