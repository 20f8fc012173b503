"""A wall-clock budget. What it decides is kept in the ledger, so that a resume decides the same."""

import math
import statistics
import time
from collections.abc import Sequence

from longstride.runtime.folder import RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import Record

_AROUND_SECONDS = 6  # to start, and to write the report
_MARGIN = 1.25  # for the slowest run of a batch, and for what a run does beside training


class Clock:
    def __init__(self, folder: RunFolder, limit: float | None, workers: int | None) -> None:
        """Start the clock. On a cluster `workers` is None, and is inferred from batch times."""
        self._folder, self._limit = folder, limit
        self._workers, self._counts_workers = workers or 1, workers is None
        self._rates: list[float] = []  # seconds a step
        self._scope = f"within {limit or 0:g} s"
        self._batch_started = time.monotonic()
        self._started = self._batch_started - read_ledger(folder).clock.get(f"{self._scope}: s", 0)

    def watch(self, records: Sequence[Record]) -> None:
        """Update the estimates of speed from a batch that has just ended."""
        timed = [m for each in records if (m := each.measures).seconds and m.env_steps]
        self._rates += [(each.seconds or 0) / (each.env_steps or 1) for each in timed]
        worked = sum(each.measures.seconds or 0 for each in records if not each.reused)
        before, self._batch_started = self._batch_started, time.monotonic()
        if self._counts_workers:
            self._workers = max(self._workers, round(worked / (self._batch_started - before)))

    def seconds_for(self, runs: float, steps: int) -> float:
        rate = statistics.fmean(self._rates) if self._rates else 0.0
        return _MARGIN * math.ceil(runs / self._workers) * steps * rate

    def allows(self, decision: str, *batches: float, steps: int) -> bool:
        """Tell whether batches with these numbers of runs still fit in the time limit."""
        if self._limit is None:
            return True
        fits = sum(self.seconds_for(runs, steps) for runs in batches) <= self._left
        return bool(self._decide(f"{self._scope}: {decision}", fits))

    def most_steps(self, steps: int, runs: int) -> int:
        """Return the longest run length, up to `steps`, at which `runs` runs still fit.

        A study keeps this length under any later limit.
        """
        needed = self.seconds_for(runs, steps)
        fitting = steps if needed <= max(0, self._left) else steps * max(0, self._left) / needed
        return self._decide("most steps", fitting)

    @property
    def _left(self) -> float:
        return (self._limit or math.inf) - _AROUND_SECONDS - (time.monotonic() - self._started)

    def _decide(self, name: str, value: float) -> int:
        ledger = read_ledger(self._folder)
        if name not in ledger.clock:
            ledger.clock[name] = int(value)
            if self._limit is not None:
                ledger.clock[f"{self._scope}: s"] = round(time.monotonic() - self._started)
            write_ledger(self._folder, ledger)
        return ledger.clock[name]
