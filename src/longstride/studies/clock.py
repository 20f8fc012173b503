"""A wall-clock budget. What it decides is kept in the ledger, so that a resume decides the same."""

import math
import time

from longstride.runtime.folder import RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import Measures

AROUND_SECONDS = 6  # to start, and to write the report


class Clock:
    """The only way by which wall time enters a study's decisions."""

    def __init__(self, folder: RunFolder, limit: float, spent: float) -> None:
        """`spent` is the seconds that checking the study took, which count against the limit."""
        self._folder, self.limit = folder, limit
        self._scope = f"within {limit:g} s"
        before = read_ledger(folder).clock.get(f"{self._scope}: s", spent)
        self._started = time.monotonic() - before

    @property
    def left(self) -> float:
        """Return the seconds that are left for runs."""
        return max(0, self.limit - AROUND_SECONDS - (time.monotonic() - self._started))

    def decide(self, name: str, value: float) -> int:
        """Return the value as a whole number, or else what it was when the study first got here."""
        ledger, key = read_ledger(self._folder), f"{self._scope}: {name}"
        if key not in ledger.clock:
            ledger.clock[key] = math.floor(value)
            ledger.clock[f"{self._scope}: s"] = round(time.monotonic() - self._started)
            write_ledger(self._folder, ledger)
        return ledger.clock[key]


def seconds_a_step(measures: Measures) -> float:
    """Return a trial's seconds for each step that it trained, with those of its evaluation."""
    seconds = measures.own_seconds + (measures.evaluation_seconds or 0)
    return max(seconds, 1e-3) / max(measures.own_steps, 1)
