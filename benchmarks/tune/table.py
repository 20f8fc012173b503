"""Train every entry of the portfolio once on each development task, and record the learning curves.

    python -m benchmarks.tune.table [--workers 2]

Only the runs that results/portfolio.jsonl lacks are trained. benchmarks.tune.order reads that file.
"""

import argparse
import dataclasses
import json
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache
from pathlib import Path

from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace
from longstride.studies.configs import environments_of
from longstride.studies.settings import TuneStudy
from longstride.tuning.contenders import race_setup
from longstride.tuning.portfolio import BRACKETS, fit, portfolio

RESULTS = Path(__file__).parents[1] / "results" / "portfolio.jsonl"
SEED = 0
TASKS = {  # each task's environment, the environment's arguments, and the steps of a run
    "maze": ("maze", {}, 80_000),
    "PendulumSwingup": ("envpool:PendulumSwingup-v1", {}, 200_000),
    "DoorKey": ("envpool:MiniGrid-DoorKey-6x6-v0", {}, 100_000),
    "Hopper": ("envpool:Hopper-v5", {}, 100_000),
    "MountainCar": ("envpool:MountainCar-v0", {}, 100_000),
    "Pendulum at 20 Hz": ("benchmarks.tune.custom:pendulum", {}, 20_000),
    "CartPole without velocities": ("popgym:popgym-PositionOnlyCartPoleEasy-v0", {}, 50_000),
    "WalkerStand": ("envpool:WalkerStand-v1", {}, 60_000),
    "CartPole": ("envpool:CartPole-v1", {}, 40_000),
    "MountainCarContinuous": ("envpool:MountainCarContinuous-v0", {}, 40_000),
    "maze-sparse": ("maze-sparse", {}, 80_000),
    "Pendulum at 100 Hz": ("benchmarks.tune.custom:pendulum", {"hertz": 100}, 100_000),
}


@cache
def configs_of(task: str) -> dict:
    """Return the plain config of each learner that `tune` would race on a task, by its name."""
    name, arguments, steps = TASKS[task]
    study = TuneStudy(env=name, env_args=arguments, steps=steps)
    [env] = environments_of(study, [name])
    return race_setup(study, env).configs


def run(task: str, bracket: str, name: str) -> dict | None:
    """Train one entry on one task, and return its row, or None if the entry doesn't fit."""
    entry = portfolio()[bracket][name]
    plain = configs_of(task).get(entry.learner)
    if plain is None or (recipe := fit(entry, plain)) is None:
        return None
    started = time.process_time()
    spec = RunSpec(dataclasses.replace(recipe.config(plain), seed=SEED))
    measures = spec.run(Workspace("cpu")).measures
    return {
        "task": task,
        "entry": name,
        "seconds": round(time.process_time() - started, 1),
        "curve": [float(f"{each:.4g}") for each in (measures.untrained_return, *measures.curve)],
        "in_training": [each and float(f"{each:.4g}") for each in measures.training_curve[9::10]],
    }


def recorded() -> list[dict]:
    """Return the rows of results/portfolio.jsonl, one for each task and entry."""
    return [json.loads(line) for line in RESULTS.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    RESULTS.touch()
    done = {(row["task"], row["entry"]) for row in recorded()}
    cells = [(t, b, name) for t in TASKS for b in BRACKETS for name in portfolio()[b]]
    with ProcessPoolExecutor(parser.parse_args().workers) as pool:
        runs = [pool.submit(run, *cell) for cell in cells if (cell[0], cell[2]) not in done]
        for finished in as_completed(runs):
            if row := finished.result():
                with RESULTS.open("a") as file:
                    print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
