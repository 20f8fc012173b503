"""Train every macro of a task on many seeds, and write its table. An interrupted run resumes.

python -m benchmarks.search.tabulate [TASK ...]
"""

import contextlib
import sys
from pathlib import Path

import loky

from benchmarks.search.tasks import TABLES, TASKS, every_macro
from longstride.envs.catalog import resolve
from longstride.learners import with_variant
from longstride.macros.parsing import format_macros
from longstride.report.tables import write_csv
from longstride.runtime.files import locked
from longstride.runtime.folder import RunFolder
from longstride.runtime.pools import Workers
from longstride.runtime.progress import Progress
from longstride.runtime.record import scores_of
from longstride.runtime.runner import Runner
from longstride.runtime.training import RunSpec, training_trial
from longstride.seeds import trial_seed
from longstride.studies.configs import plain_config
from longstride.studies.settings import EnvironmentStudy
from longstride.variant import Variant


def tabulate(name: str) -> None:
    """Train a task with every macro and with none, and write each seed's score to a CSV file."""
    task = TASKS[name]
    study = EnvironmentStudy(steps=task.steps, env_args=task.env_args)
    plain = plain_config(study, resolve(task.env, task.env_args), task.learner, task.settings)

    macros = [(), *every_macro(plain.env.layout.n_actions, task.max_length)]
    folder = RunFolder(Path("runs", "ground-truth", name))
    columns = []
    with (
        locked(folder.path),
        contextlib.closing(Workers(loky.cpu_count())) as pool,
        Progress(name, len(macros) * task.seeds) as progress,
    ):
        runner = Runner(folder, pool, progress)
        for column in range(task.seeds):
            # No two cells share a seed, as no two runs of a search do.
            seeds = [trial_seed(0, "search", column * len(macros) + i) for i in range(len(macros))]
            trials = [
                training_trial(
                    RunSpec(with_variant(plain, Variant((macro,) if macro else ())), 0),
                    "search",
                    seed,
                )
                for macro, seed in zip(macros, seeds, strict=True)
            ]
            scores = scores_of(runner.run(trials))
            columns.append([score and float(f"{score:.4g}") for score in scores])
    rows = zip([format_macros([macro]) for macro in macros], *columns, strict=True)
    write_csv(TABLES / f"{name}.csv", ["macro", *map(str, range(task.seeds))], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        tabulate(name)
