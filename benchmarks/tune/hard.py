"""Train `ppo` with a novelty bonus on tasks where the RL Zoo's agents score 0, and play the agent.

    python -m benchmarks.tune.hard [WORD ...] [--plain]

The bonus is `novelty_bonus`, the smaller of the two that `tune` tries for `ppo`. With --plain there
is no bonus. A WORD picks the tasks that have it in their id.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor

import longstride
from benchmarks.tune.deployed import played
from benchmarks.tune.tasks import HARD, Task
from longstride.envs.catalog import resolve
from longstride.tuning.portfolio import novelty_bonus


def row(task: Task, bonus: float) -> str:
    """Train `ppo` with this novelty bonus, and return a table's row with its mean return."""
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
    """Return `tune`'s novelty bonus for a task, rounded to one digit as `tune` rounds it."""
    return float(f"{novelty_bonus(resolve(task.id)):.1g}")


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
