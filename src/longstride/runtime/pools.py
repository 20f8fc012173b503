"""Pools that run trials in this process or in local workers, and the retiring of bad workers."""

import logging
import multiprocessing.connection
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from longstride.runtime.record import cause_of
from longstride.runtime.supervisor import Supervisor
from longstride.runtime.trial import Outcome, Spec, Status, Workspace, attempt
from longstride.runtime.worker import Worker, pickled

POLL_SECONDS = 0.5
_STRIKES = 3

Slot = TypeVar("Slot", bound=Hashable)


logger = logging.getLogger(__name__)


@dataclass
class _History:
    """A slot's failures since its last success."""

    has_succeeded: bool = False
    unexplained: dict[str, str] = field(default_factory=dict)  # errors of trials that failed here
    faults: int = 0  # trials that failed here, and then ran elsewhere

    @property
    def strikes(self) -> int:
        return len(self.unexplained) + self.faults


class Slots(Generic[Slot]):
    """A tracker that tells a bad worker (a broken GPU, say) from a bad trial by retrying."""

    def __init__(self) -> None:
        self._histories: dict[Slot, _History] = defaultdict(_History)

    def fit_for(self, key: str, slots: Sequence[Slot], busy: Collection[Slot]) -> list[Slot]:
        """Return the slots that may run this trial. There is at least one, though maybe busy."""
        past = self._histories
        kept = [slot for slot in slots if not self.is_retired(slot)] or list(slots)
        kept = [slot for slot in kept if past[slot].strikes < _STRIKES] or kept
        if not any(key in history.unexplained for history in past.values()):
            return kept
        # A second try goes where trials succeed, or waits for a worker that has yet to show it.
        clean = [slot for slot in kept if not past[slot].strikes]
        return (
            [slot for slot in clean if past[slot].has_succeeded]
            or [slot for slot in clean if slot in busy]
            or clean
            or [slot for slot in kept if key not in past[slot].unexplained]
            or kept
        )

    def is_retired(self, slot: Slot) -> bool:
        return self._histories[slot].faults >= _STRIKES

    def note(self, slot: Slot, key: str, error: str | None) -> None:
        earlier = {
            s: h.unexplained.pop(key) for s, h in self._histories.items() if key in h.unexplained
        }
        if error is not None:
            if not earlier:  # else it has failed twice, which is the trial's own fault
                self._histories[slot].unexplained[key] = error
            return
        self._histories[slot] = _History(has_succeeded=True)
        for other in earlier.keys() - {slot}:
            self._histories[other].faults += 1
            if self._histories[other].faults == _STRIKES:
                logger.warning(
                    "Worker %s gets no more trials, since %d in a row failed there and then ran "
                    "on another: %s",
                    *(other, _STRIKES, cause_of(earlier[other])),
                )

    def relent(self) -> None:
        """Give another chance to slots whose failures were never tried elsewhere."""
        for history in self._histories.values():
            if history.unexplained:
                history.unexplained.popitem()


class WorkerPool(Protocol):
    """A place to run trials. It calls a workspace's `report` in this process, wherever they run."""

    shares_disk: bool

    @property
    def width(self) -> int:
        """The number of trials that the pool runs at a time."""
        return 1

    def start_batch(self) -> None:
        return None

    def has_room(self) -> bool: ...

    def offer(self, key: str, spec: Spec, workspace: Workspace) -> bool:
        """Offer a trial, and tell whether it was taken. A retry may wait for another worker."""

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

    def offer(self, key: str, spec: Spec, workspace: Workspace) -> bool:
        workspace.report(Status())
        self._ended[key] = attempt(lambda: (spec, workspace))
        return True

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
        payload = pickled((spec, workspace.to_send()))
        workspace.report(Status())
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
