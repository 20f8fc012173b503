"""A wall-clock budget. What it decides is kept in the ledger, so that a resume decides the same."""

import math
import statistics
import time
from collections.abc import Sequence

from longstride.runtime.folder import RunFolder
from longstride.runtime.ledger import read_ledger, write_ledger
from longstride.runtime.record import Measures, Record

AROUND_SECONDS = 6  # to start, and to write the report
_MARGIN = 1.15  # for the slowest run of a batch
_RECENT = 16  # runs, by which the speed is judged


class Clock:
    def __init__(
        self, folder: RunFolder, limit: float | None, workers: int | None, guess: float
    ) -> None:
        """Start the clock. `guess` is of the seconds a step, until runs have been timed.

        On a cluster `workers` is None, and is inferred from the times of batches.
        """
        self._guess = guess
        self._folder, self._limit = folder, limit
        self._workers, self._counts_workers = workers or 1, workers is None
        self._rates: list[float] = []  # seconds a step
        self._scope = f"within {limit or 0:g} s"
        self._batch_started = time.monotonic()
        self._started = self._batch_started - read_ledger(folder).clock.get(f"{self._scope}: s", 0)

    def watch(self, records: Sequence[Record]) -> None:
        """Update the estimates of speed from a batch that has just ended."""
        timed = [m for each in records if (m := each.measures).seconds and m.env_steps]
        self._rates += [_seconds(each) / (each.env_steps or 1) for each in timed]
        worked = sum(_seconds(each.measures) for each in records if not each.reused)
        before, self._batch_started = self._batch_started, time.monotonic()
        if self._counts_workers:
            self._workers = max(self._workers, round(worked / (self._batch_started - before)))

    def seconds_for(self, runs: float, steps: int) -> float:
        rate = statistics.fmean(self._rates[-_RECENT:]) if self._rates else self._guess
        return seconds_for(runs, steps, rate, self._workers)

    def capped(self, seconds: float) -> float:
        return min(seconds, self._limit or math.inf)

    def allows(self, decision: str, *batches: float, steps: int) -> bool:
        """Tell whether batches with these numbers of runs still fit in the time limit."""
        if self._limit is None:
            return True
        fits = sum(self.seconds_for(runs, steps) for runs in batches) <= self._left
        return bool(self._decide(f"{self._scope}: {decision}", fits))

    def most_steps(self, decision: str, steps: int, runs: int) -> int:
        """Return the longest run, up to `steps`, of which so many still fit."""
        if self._limit is None:
            return steps
        share = max(0, self._left) / (self.seconds_for(runs, steps) or 1)
        return self._decide(f"{self._scope}: {decision}", steps * min(1, share))

    def most_runs(self, decision: str, runs: int, steps: int) -> int:
        """Return how many runs, up to `runs`, still fit."""
        if self._limit is None:
            return runs
        turns = max(0, self._left) // (self.seconds_for(1, steps) or 1)
        return self._decide(f"{self._scope}: {decision}", min(runs, turns * self._workers))

    @property
    def _left(self) -> float:
        return (self._limit or math.inf) - AROUND_SECONDS - (time.monotonic() - self._started)

    def _decide(self, name: str, value: float) -> int:
        ledger = read_ledger(self._folder)
        if name not in ledger.clock:
            ledger.clock[name] = int(value)
            ledger.clock[f"{self._scope}: s"] = round(time.monotonic() - self._started)
            write_ledger(self._folder, ledger)
        return ledger.clock[name]


def seconds_for(runs: float, steps: int, rate: float, workers: int) -> float:
    return _MARGIN * math.ceil(runs / workers) * steps * rate


def _seconds(measures: Measures) -> float:
    return (measures.seconds or 0) + (measures.evaluation_seconds or 0)
