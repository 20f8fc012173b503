"""Train every macro of a task on many seeds, and write its table. An interrupted run resumes.

python -m benchmarks.search.tabulate [TASK ...]
"""

import contextlib
import sys
from pathlib import Path

from benchmarks.search.tasks import TABLES, TASKS, every_macro
from longstride.envs.catalog import resolve
from longstride.macros.parsing import format_macros
from longstride.report.tables import write_csv
from longstride.runs.folder import RunFolder
from longstride.runs.pools import Workers, cores
from longstride.runs.progress import Progress
from longstride.runs.runner import Runner
from longstride.runs.trial import Trial
from longstride.seeds import trial_seed
from longstride.studies.explorers import training_explorer
from longstride.studies.plan import TrainingStudy
from longstride.studies.recipes import recipe_for


def tabulate(name: str) -> None:
    task = TASKS[name]
    study = TrainingStudy(steps=task.steps, env_args=task.env_args)
    recipe = recipe_for(resolve(task.env, task.env_args), task.learner, study, task.settings)
    explorer = training_explorer(recipe, None)
    macros = [(), *every_macro(recipe.env.layout.n_actions, task.max_length)]
    folder = RunFolder(Path("runs", "ground-truth", name))
    columns = []
    with (
        folder.lock(),
        contextlib.closing(Workers(cores())) as pool,
        Progress(name, len(macros) * task.seeds) as progress,
    ):
        runner = Runner(folder, pool, progress)
        for column in range(task.seeds):
            # No two cells share a seed, as no two runs of a search do.
            seeds = [trial_seed(0, "search", column * len(macros) + i) for i in range(len(macros))]
            trials = [
                Trial(recipe, (macro,) if macro else (), seed, explorer, keeps_weights=False)
                for macro, seed in zip(macros, seeds, strict=True)
            ]
            scores = [entry.get("score") for entry in runner.run([(t, {}) for t in trials])]
            columns.append([score and float(f"{score:.4g}") for score in scores])
    rows = zip([format_macros([macro]) for macro in macros], *columns, strict=True)
    write_csv(TABLES / f"{name}.csv", ["macro", *map(str, range(task.seeds))], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        tabulate(name)
