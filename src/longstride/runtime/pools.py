"""Pools that run trials in this process or in local workers."""

import multiprocessing.connection
from typing import Protocol

from longstride.runtime.supervisor import Supervisor
from longstride.runtime.trial import Outcome, Spec, Status, Workspace, attempt
from longstride.runtime.worker import Worker, pickled

POLL_SECONDS = 0.5


class WorkerPool(Protocol):
    """A place to run trials. It calls a workspace's `report` in this process, wherever they run."""

    shares_disk: bool

    @property
    def width(self) -> int:
        """The number of trials that the pool runs at a time."""
        return 1

    def has_room(self) -> bool: ...

    def submit(self, key: str, spec: Spec, workspace: Workspace) -> None:
        """Start or queue a trial. Call this only if `has_room` is true."""

    def poll(self) -> dict[str, Outcome]:
        """Wait briefly, and return the outcomes of trials that ended. Raise if the pool is lost."""

    def close(self) -> None:
        """Stop whatever still runs."""


class ThisProcess(WorkerPool):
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
    """Worker processes that start when first needed, and stay for the next trial."""

    shares_disk = True

    def __init__(self, count: int, limit: float | None = None) -> None:
        self._supervisor = Supervisor()
        self._workers = [Worker(self._supervisor, slot, limit) for slot in range(count)]
        self._running: dict[int, str] = {}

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
