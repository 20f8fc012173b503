"""Train `ppo` with novelty, or without, where the RL Zoo's agents score nothing, and play it.

    python -m benchmarks.tune.hard [WORD ...] [--plain]

The bonus is the smaller one that `tune` tries: a quarter of the goal, over an episode's steps.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor

import longstride
from benchmarks.tune.deployed import played
from benchmarks.tune.tasks import HARD, Task


def row(task: Task, bonus: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        result = longstride.train(
            task.id,
            learner="ppo",
            steps=task.steps,
            settings={"novelty": bonus, "score": "evaluation"},
            workers=1,
            out=folder,
            progress=False,
        )
        score = played(task.id, longstride.load_agent(result))
    return f"| {task.id} | {task.steps} | {bonus:g} | {score:.3f} |"


def bonus_of(task: Task) -> float:
    steps = longstride.make_env(task.id.removeprefix("envpool:")).unwrapped.max_steps
    return float(f"{0.25 / steps:.1g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--plain", action="store_true")
    args = parser.parse_args()
    tasks = [each for each in HARD if any(word in each.id for word in args.words)]
    bonuses = [0 if args.plain else bonus_of(each) for each in tasks]
    print("| Task | Steps | `novelty` | Played |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor(2) as pool:
        for line in pool.map(row, tasks, bonuses):
            print(line, flush=True)
