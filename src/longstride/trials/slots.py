"""Tell a bad worker, such as one on a broken GPU, from a bad trial, by trying it on another."""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from longstride.trials.record import cause_of

_STRIKES = 3

Slot = TypeVar("Slot", bound=Hashable)

logger = logging.getLogger(__name__)


@dataclass
class _History:
    """Since the slot's last success."""

    has_succeeded: bool = False
    doubts: dict[str, str] = field(default_factory=dict)  # the errors of trials that failed here
    faults: int = 0  # trials that failed here, and then ran elsewhere

    @property
    def strikes(self) -> int:
        return len(self.doubts) + self.faults


class Slots(Generic[Slot]):
    def __init__(self) -> None:
        self._histories: dict[Slot, _History] = defaultdict(_History)

    def fit_for(self, key: str, slots: Sequence[Slot], busy: Collection[Slot]) -> list[Slot]:
        """Those of `slots` that may run this trial. There is one at least, though maybe busy."""
        past = self._histories
        kept = [slot for slot in slots if not self.is_retired(slot)] or list(slots)
        kept = [slot for slot in kept if past[slot].strikes < _STRIKES] or kept
        if not any(key in history.doubts for history in past.values()):
            return kept
        # A second try goes where trials succeed, or waits for a worker that has yet to show it.
        clean = [slot for slot in kept if not past[slot].strikes]
        return (
            [slot for slot in clean if past[slot].has_succeeded]
            or [slot for slot in clean if slot in busy]
            or clean
            or [slot for slot in kept if key not in past[slot].doubts]
            or kept
        )

    def is_retired(self, slot: Slot) -> bool:
        return self._histories[slot].faults >= _STRIKES

    def note(self, slot: Slot, key: str, error: str | None) -> None:
        earlier = {s: h.doubts.pop(key) for s, h in self._histories.items() if key in h.doubts}
        if error is not None:
            if not earlier:  # else it has failed twice, which is the trial's own fault
                self._histories[slot].doubts[key] = error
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
            if history.doubts:
                history.doubts.popitem()
