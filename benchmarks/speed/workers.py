"""How busy `tune` keeps its workers: this machine's for real, and more by simulation.

    python -m benchmarks.speed.workers [ENV] [--budget 30]

Each study really runs, with the batches that so many workers get. Its recorded run times are then
dealt out to them, batch by batch. The simulation leaves out start-up and the time to propose.
"""

import argparse
import heapq
import itertools
import tempfile
import time
from pathlib import Path

from loky import cpu_count

import longstride
from longstride.runtime.folder import open_run
from longstride.stats.sequential import looks_of
from longstride.studies.confirmation import ROLES
from longstride.studies.settings import DEFAULT_BUDGET
from longstride.tuning.study import batch_size_for


def seconds_on(workers, times):
    """Each run goes to the first worker that is free."""
    free = [0.0] * workers
    for seconds in times:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free)


def batches_of(records, workers):
    """The run times of each. Idle workers take the confirmation's next seeds."""
    choosing = [each for each in records if each.labels.role not in ROLES]
    by_batch = itertools.groupby(
        choosing, lambda e: (e.labels.role, e.labels.steps, e.labels.batch)
    )
    batches = [[each.measures.seconds for each in batch] for _, batch in by_batch]
    confirming, done = [each.measures.seconds for each in records[len(choosing) :]], 0
    for look in looks_of("auto"):
        if done < 2 * look.seeds <= len(confirming):
            end = max(2 * look.seeds, done + workers - workers % 2)
            batches.append(confirming[done:end])
            done = end
    return batches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="MountainCarContinuous-v0")
    parser.add_argument("--budget", type=int, default=DEFAULT_BUDGET)
    given, real = parser.parse_args(), cpu_count()
    print(f"| Workers | Batch | Wall time | Busy | Confirmed gain |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as folder:
        for workers in (real, 16, 64):
            for size in dict.fromkeys(batch_size_for(given.budget, n) for n in (real, workers)):
                options = {
                    "out": Path(folder, str(size)),
                    "budget": given.budget,
                    "progress": False,
                }
                started = time.perf_counter()
                found = longstride.tune(
                    given.env, settings={"surrogate.batch_size": size}, **options
                )
                wall = time.perf_counter() - started
                batches = batches_of(open_run(found.folder).records, workers)
                if workers != real:
                    wall = sum(seconds_on(workers, batch) for batch in batches)
                busy = sum(map(sum, batches)) / (wall * workers)
                name = f"{workers}, {'real' if workers == real else 'simulated'}"
                gain = f"{found.gain.mean:+.3g}" if found.gain else "none"
                print(f"| {name} | {size} | {wall:.1f} s | {busy:.0%} | {gain} |", flush=True)


if __name__ == "__main__":
    main()
