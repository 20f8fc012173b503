"""The interface of a worker pool, and the pools that run trials on this machine."""

import multiprocessing.connection
from typing import Protocol

from longstride.runtime.supervisor import Supervisor
from longstride.runtime.trial import Outcome, Spec, Status, Workspace, attempt
from longstride.runtime.worker import Worker, pickled

POLL_SECONDS = 0.5


class WorkerPool(Protocol):
    """Something that runs trials: this process, local worker processes, or a Dask cluster.

    Wherever a trial runs, its workspace's `report` callback is called in this process.
    """

    shares_disk: bool  # whether trials can write checkpoints and logs to the run folder

    @property
    def width(self) -> int:
        """The number of trials that the pool runs at a time."""
        return 1

    def has_room(self) -> bool:
        """Tell whether the pool can accept another trial at this moment."""

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        """Start or queue a trial. Call this only if `has_room` is true."""

    def poll(self) -> dict[str, Outcome]:
        """Wait briefly, and return the outcomes, by key, of trials that ended since the last call.

        This raises a StudyError if the pool itself is lost.
        """

    def close(self) -> None:
        """Stop any trials that are still running, and release the workers."""


class ThisProcess(WorkerPool):
    """A pool that runs each trial to its end in the calling process, when it is submitted."""

    shares_disk = True

    def __init__(self) -> None:
        self._ended: dict[str, Outcome] = {}

    def has_room(self) -> bool:
        return not self._ended

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        workspace.report(Status())
        self._ended[key] = attempt(lambda: (spec, workspace))

    def poll(self) -> dict[str, Outcome]:
        ended, self._ended = self._ended, {}
        return ended

    def close(self) -> None:
        return None


class Workers(WorkerPool):
    """A pool of `count` local worker processes, which start when first needed and are reused.

    A trial that takes more than `limit` seconds is stopped, and counts as failed.
    """

    shares_disk = True

    def __init__(self, count: int, limit: float | None = None) -> None:
        self._supervisor = Supervisor()
        self._workers = [Worker(self._supervisor, slot, limit) for slot in range(count)]
        self._running: dict[int, str] = {}  # the key of each busy worker's trial, by its slot

    @property
    def width(self) -> int:
        return len(self._workers)

    def has_room(self) -> bool:
        return len(self._running) < self.width

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        slot = next(slot for slot in range(self.width) if slot not in self._running)
        payload = pickled((spec, workspace.to_send()))
        workspace.report(Status())
        self._workers[slot].begin(payload, spec.imports, workspace.report)
        self._running[slot] = key

    def poll(self) -> dict[str, Outcome]:
        busy = {slot: self._workers[slot] for slot in self._running}
        connections = [worker.connection for worker in busy.values() if worker.connection]
        multiprocessing.connection.wait(connections, POLL_SECONDS)
        ended = {}
        for slot, worker in busy.items():
            if (outcome := worker.outcome()) is not None:
                ended[self._running.pop(slot)] = outcome
        return ended

    def close(self) -> None:
        self._supervisor.close()
        for worker in self._workers:
            worker.stop()
