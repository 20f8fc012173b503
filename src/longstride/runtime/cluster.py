"""Trials on a Dask cluster. Its workers need no shared disk, and no copy of the user's modules."""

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
_ANSWER_SECONDS = 120  # after which a silent scheduler counts as lost
_CENSUS_SECONDS = 2
_REPORT_SECONDS = 5
_LEAST_QUEUE = 64  # an adaptive cluster grows with its queue
_MOST_SLOTS = 256  # of one machine
_LOST = (
    "The connection to the Dask scheduler is lost. Finished trials are intact, and the same "
    "command goes on from them."
)

logger = logging.getLogger(__name__)
_of_thread = threading.local()  # on a Dask worker


class _Task(NamedTuple):
    future: Any
    report: Report


class Cluster(WorkerPool):
    shares_disk = False

    def __init__(self, cluster: Any, limit: float | None = None) -> None:
        """Connect to a scheduler's address, or use a Dask client, which stays the caller's."""
        require_extra("cluster", "distributed")
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster
        if not hasattr(self._client, "get_executor"):
            raise InputError("Give the cluster as tcp://HOST:PORT, or as a Dask client.")
        self._limit = limit
        self._tasks: dict[str, _Task] = {}
        # Dask's threads put a trial's progress here, and None when a trial ends.
        self._news: queue.SimpleQueue[tuple[str, Sequence[Any]] | None] = queue.SimpleQueue()
        self._topic = f"longstride-{uuid.uuid4().hex}"
        self._client.subscribe_topic(self._topic, lambda event: self._news.put(event[1]))
        try:
            self._check_workers()
        except BaseException:
            self.close()
            raise

    @property
    def width(self) -> int:
        return sum(self._threads.values())

    def has_room(self) -> bool:
        return len(self._tasks) < max(_LEAST_QUEUE, 2 * self.width)

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        payload = _with_users_code((spec, workspace.to_send()))
        self._raise_if_lost()
        arguments = payload, key, self._topic, self._limit
        future = self._client.submit(_remote_attempt(), *arguments, pure=False)
        future.add_done_callback(lambda _: self._news.put(None))
        self._tasks[key] = _Task(future, workspace.report)

    def poll(self) -> dict[str, Outcome]:
        with contextlib.suppress(queue.Empty):
            news = self._news.get(timeout=POLL_SECONDS)
            while True:
                if news and news[0] in self._tasks:
                    self._tasks[news[0]].report(Status(*news[1]))
                news = self._news.get_nowait()
        self._raise_if_lost()
        if time.monotonic() > self._counted + _CENSUS_SECONDS:
            self._follow_workers()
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
                    task.future.release()  # which cancels it
        if self._owns_client:
            # Closing cancels the client's try at reconnecting, which Dask logs with a traceback.
            with contextlib.suppress(OSError), _silenced("distributed.client"):
                self._client.close(timeout=_CONNECT_SECONDS)

    def _outcome(self, future: Any) -> Outcome | None:
        try:
            return future.result(timeout=_ANSWER_SECONDS)
        except TimeoutError:  # its worker has just been lost, so Dask runs it again
            return None
        except Exception as error:
            self._raise_if_lost()
            reason = " ".join(str(error).split())
            return Outcome(error=f"The worker died or could not start the trial: {reason}")

    def _raise_if_lost(self) -> None:
        if self._client.status != "running":
            raise StudyError(_LOST)

    def _count_workers(self) -> None:
        try:
            self._threads: dict[str, int] = self._client.nthreads(callback_timeout=_ANSWER_SECONDS)
        except OSError as error:
            raise StudyError(_LOST) from error
        self._counted = time.monotonic()

    def _follow_workers(self) -> None:
        had_workers = bool(self._threads)
        self._count_workers()
        if had_workers and not self._threads:
            logger.warning(
                "The cluster has lost all its workers. Trials will wait for new ones. If you stop "
                "the study, the same command goes on from its finished trials."
            )

    def _check_workers(self) -> None:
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
    theirs = logging.getLogger(name)
    before, theirs.disabled = theirs.disabled, True
    try:
        yield
    finally:
        theirs.disabled = before


def _with_users_code(value: object) -> bytes:
    """Pickle a value with the code of the user's modules inside, in place of their names."""
    already = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
    modules = [m for name, m in list(sys.modules.items()) if is_users(m) and m.__name__ == name]
    modules = [module for module in modules if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return pickled(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


# These two are nested so that they travel as code, and run also where Longstride is missing.


def _remote_version_check() -> Callable[[], str]:
    ours = __version__

    def complaint() -> str:
        try:
            from longstride.version import __version__ as theirs
        except ImportError:
            return f"has no Longstride. Install version {ours} there."
        return "" if theirs == ours else f"has Longstride {theirs}. Install version {ours} there."

    return complaint


def _remote_attempt() -> Callable[..., Outcome]:
    complaint = _remote_version_check()

    def trial(*arguments: Any) -> Outcome:
        if text := complaint():  # a worker may have joined since the first check
            raise RuntimeError(f"A Dask worker {text}")
        run = importlib.import_module("longstride.runtime.cluster").attempt_on_dask

        return run(*arguments)

    return trial


def attempt_on_dask(payload: bytes, key: str, topic: str, limit: float | None) -> Outcome:
    """Run a trial on a Dask worker, and return its outcome.

    It runs in a child process, so it can be stopped, and if it dies Dask neither runs it again nor
    blames the tasks that wait. Progress goes to the scheduler's `topic`, which names the study.
    """
    from distributed import get_worker

    worker, reported, last = get_worker(), -math.inf, Status()

    def report(status: Status) -> None:
        nonlocal reported, last
        has_changed = (status.is_compiling, not status.steps) != (last.is_compiling, not last.steps)
        is_news = has_changed or (status.share == 1 and status != last)
        if is_news or time.monotonic() >= reported + _REPORT_SECONDS:
            reported, last = time.monotonic(), status
            worker.log_event(topic, (key, tuple(status)))

    child = _child_for(topic, limit, Path(worker.local_directory).parent)
    child.begin(payload, (), report)
    while (outcome := child.outcome()) is None:
        assert child.connection is not None
        multiprocessing.connection.wait([child.connection], POLL_SECONDS)
    return outcome


def _child_for(topic: str, limit: float | None, scratch: Path) -> Worker:
    """Return this thread's child, which stays for the study's next trial."""
    if getattr(_of_thread, "topic", None) != topic:
        if hasattr(_of_thread, "close"):
            _of_thread.close()
        # A nanny makes its worker a daemon, which may have no children lest they be left behind.
        # The supervisor sees to that.
        multiprocessing.current_process().daemon = False
        if not hasattr(_of_thread, "slot"):
            _of_thread.slot, _of_thread.lock = _claim_slot(scratch)
        supervisor = Supervisor()
        _of_thread.topic, _of_thread.child = topic, Worker(supervisor, _of_thread.slot, limit)
        # It is called at exit too, before the worker waits for its children.
        _of_thread.close = multiprocessing.util.Finalize(None, supervisor.close, exitpriority=0)
    return _of_thread.child


def _claim_slot(scratch: Path) -> tuple[int, filelock.BaseFileLock | None]:
    """Return the lowest free slot, which decides a thread's GPU, and the lock that keeps it.

    The threads of a machine's Dask workers count from 0, by locks in the scratch folder that they
    share. A worker that was given GPUs of its own, as by dask-cuda or Slurm, counts by itself.
    """
    gpus = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])
    with contextlib.suppress(OSError, NotImplementedError):  # The folder may have no locks.
        for slot in range(_MOST_SLOTS):
            lock = filelock.FileLock(scratch / f"longstride-{gpus}-{slot}.lock", thread_local=False)
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                return slot, lock
    return threading.get_native_id(), None  # Any number spreads the threads over the GPUs.
