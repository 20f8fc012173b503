"""A study's wall-clock budget, for `--time`.

Each decision that depends on the time left is stored in the run folder's ledger, so that a resumed
study decides the same.
"""

import math
import time

from longstride.runtime.folder import RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import Measures

OVERHEAD_SECONDS = 6  # the seconds set aside for starting up and for writing the report


class Clock:
    """A countdown of a study's time limit. Wall time affects decisions only through this."""

    def __init__(self, folder: RunFolder, limit: float, spent: float) -> None:
        """Start a countdown of `limit` seconds, of which `spent` went into checking the study.

        A resumed study starts from the time that it had used at its last decision.
        """
        self._folder, self.limit = folder, limit
        self._scope = f"within {limit:g} s"
        before = read_ledger(folder).clock.get(f"{self._scope}: s", spent)
        self._started = time.monotonic() - before

    @property
    def left(self) -> float:
        """The seconds that are left for runs, after setting aside time for start-up and report."""
        return max(0, self.limit - OVERHEAD_SECONDS - (time.monotonic() - self._started))

    def decide(self, name: str, value: float) -> int:
        """Make a number that depends on timing reproducible, by storing it under `name`.

        The first call stores and returns `value`, rounded down. Later calls with that name and time
        limit, as in a resumed study, return the stored number and ignore `value`.
        """
        ledger, key = read_ledger(self._folder), f"{self._scope}: {name}"
        if key not in ledger.clock:
            ledger.clock[key] = math.floor(value)
            ledger.clock[f"{self._scope}: s"] = round(time.monotonic() - self._started)
            write_ledger(self._folder, ledger)
        return ledger.clock[key]


def trial_seconds(measures: Measures) -> float:
    """Return a trial's wall time, including evaluation. It is at least a millisecond."""
    return max(measures.own_seconds + (measures.evaluation_seconds or 0), 1e-3)


def seconds_per_step(measures: Measures) -> float:
    """Return a trial's wall time, including evaluation, per primitive step that it trained."""
    return trial_seconds(measures) / max(measures.own_steps, 1)
