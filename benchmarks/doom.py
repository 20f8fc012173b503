"""Run the `doom-overnight` study, and append each score to a CSV file as its run ends.

    python -m benchmarks.doom [--workers N] [--runs N]
    longstride verdict benchmarks/results/doom.csv --baseline "no macro"

Runs that the file already has are skipped, so the work can continue on another machine. The study
fixes the seeds and their order.
"""

import argparse
import contextlib
import csv
from dataclasses import dataclass
from pathlib import Path

from loky import cpu_count

from longstride.agents.log import curve_mean
from longstride.runtime.files import locked
from longstride.runtime.folder import RunFolder
from longstride.runtime.pools import Workers
from longstride.runtime.progress import Progress
from longstride.runtime.runner import Runner
from longstride.stages.run import check_study
from longstride.studies.settings import StagesStudy, checked

SCORES, CURVES = (Path(__file__).parent / "results" / f"{n}.csv" for n in ("doom", "doom-curves"))
NAMES = ("env", "learner", "variant", "seed")


def name_of(labels):
    """Return the environment, learner, variant and seed that identify a trial in the CSV files."""
    return tuple(str(getattr(labels, name)) for name in NAMES)


def missing_trials(folder):
    """Return the study's trials that have no row in the file of scores yet."""
    done = set()
    if SCORES.exists():
        done = {tuple(row[: len(NAMES)]) for row in csv.reader(SCORES.read_text().splitlines())}
    staged = check_study(*checked(StagesStudy, {"study": "doom-overnight"}, "argument"))
    batches = (
        next(x for x in plan.procedure(folder) if type(x) is list) for _, plan in staged.chosen
    )
    return [trial for batch in batches for trial in batch if name_of(trial.labels) not in done]


def append(path, header, row):
    """Append a row to a CSV file, after the header if the file is new."""
    is_new = not path.exists()
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, row] if is_new else [row])


def keep(labels, measures):
    """Append a finished trial's learning curve and its scores to the two CSV files."""
    name, curve = name_of(labels), measures.curve
    percents = [f"{i + 1}%" for i in range(len(curve))]
    append(CURVES, [*NAMES, *percents], [*name, *(p and round(p, 4) for p in curve)])
    append(SCORES, [*NAMES, "score", "auc"], [*name, measures.score, curve_mean(curve)])


@dataclass(frozen=True)
class KeepingFolder(RunFolder):
    """A run folder that also appends each trial that it stores to the CSV files."""

    labels: dict  # each trial's labels, by its key

    def store(self, key, spec, outcome):
        super().store(key, spec, outcome)
        if outcome.measures is not None:
            keep(self.labels[key], outcome.measures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=cpu_count())
    parser.add_argument("--runs", type=int, help="stop after so many")
    given, path = parser.parse_args(), Path("runs", "benchmarks", "doom")
    trials = missing_trials(RunFolder(path))[: given.runs]
    folder = KeepingFolder(path, {trial.spec.key: trial.labels for trial in trials})
    with (
        locked(folder.path),
        contextlib.closing(Workers(given.workers)) as pool,
        Progress("doom", len(trials)) as progress,
    ):
        for record in Runner(folder, pool, progress).run(trials):
            if record.reused:  # The run folder had this trial already, but the CSV files didn't.
                keep(record.labels, record.measures)


if __name__ == "__main__":
    main()
