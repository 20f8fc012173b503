"""Places where trials run: this process, or worker processes on this machine."""

import multiprocessing.connection
from typing import Protocol

from longstride.trials.slots import Slots
from longstride.trials.spec import Outcome, Spec, Workspace, attempt
from longstride.trials.supervisor import Supervisor
from longstride.trials.worker import Worker, pickled

POLL_SECONDS = 0.5


class Pool(Protocol):
    """It calls a workspace's `report` in this process, wherever the trial runs."""

    shares_disk: bool

    @property
    def width(self) -> int:
        """How many trials it runs at a time."""
        return 1

    def start_batch(self) -> None:
        return None

    def has_room(self) -> bool: ...

    def offer(self, key: str, spec: Spec, workspace: Workspace) -> bool:
        """Whether it took the trial. One that has failed may have to wait for another worker."""

    def poll(self) -> dict[str, Outcome]:
        """Wait a moment for trials to end. Raises if the pool is lost."""

    def close(self) -> None:
        """Stop whatever still runs."""


class ThisProcess(Pool):
    shares_disk = True

    def __init__(self) -> None:
        self._ended: dict[str, Outcome] = {}

    def has_room(self) -> bool:
        return not self._ended

    def offer(self, key: str, spec: Spec, workspace: Workspace) -> bool:
        workspace.report(0.0)
        self._ended[key] = attempt(spec, workspace)
        return True

    def poll(self) -> dict[str, Outcome]:
        ended, self._ended = self._ended, {}
        return ended

    def close(self) -> None:
        return None


class Workers(Pool):
    """Worker processes that start when first needed, and stay for the next trial."""

    shares_disk = True

    def __init__(self, count: int, limit: float | None = None) -> None:
        self._supervisor = Supervisor()
        self._workers = [Worker(self._supervisor, slot, limit) for slot in range(count)]
        self._slots: Slots[int] = Slots()
        self._running: dict[int, str] = {}

    @property
    def width(self) -> int:
        return len(self._workers)

    def start_batch(self) -> None:
        self._slots.relent()

    def has_room(self) -> bool:
        return self._free_slot("") is not None

    def offer(self, key: str, spec: Spec, workspace: Workspace) -> bool:
        if (slot := self._free_slot(key)) is None:
            return False
        payload = pickled((spec, workspace.to_send(slot)))
        workspace.report(0.0)
        self._workers[slot].begin(payload, spec.imports, workspace.report)
        self._running[slot] = key
        return True

    def poll(self) -> dict[str, Outcome]:
        busy = {slot: self._workers[slot] for slot in self._running}
        connections = [worker.connection for worker in busy.values() if worker.connection]
        multiprocessing.connection.wait(connections, POLL_SECONDS)
        ended = {}
        for slot, worker in busy.items():
            if (outcome := worker.outcome()) is not None:
                ended[key := self._running.pop(slot)] = outcome
                self._slots.note(slot, key, outcome.error)
        for slot, worker in enumerate(self._workers):
            if self._slots.is_retired(slot) and slot not in self._running:
                worker.stop()
        return ended

    def close(self) -> None:
        self._supervisor.close()
        for worker in self._workers:
            worker.stop()

    def _free_slot(self, key: str) -> int | None:
        fit = self._slots.fit_for(key, range(len(self._workers)), self._running)
        return next((slot for slot in fit if slot not in self._running), None)
