"""Wall time to a macro of equal true quality on the maze: our default against the paper's recipe.

    python -m benchmarks.speed.headline

The recipe is Stable-Baselines3's A2C, a macro wrapper and the genetic algorithm with 50 runs. One
search's winner is mostly luck, so quality is the mean over replays on the ground-truth table. Our
default gets the fewest runs that match it. Both searches are then timed for real, on all cores.
"""

import functools
import tempfile
import time

import numpy as np
from loky import cpu_count

import longstride
from benchmarks.search.replay import replay
from benchmarks.search.tasks import TASKS
from benchmarks.speed.cases import Case
from benchmarks.speed.parity import sb3_score

TASK, PAPERS_RUNS, REPLAYS = "maze-a2c", 50, 100


def true_gains(strategy: str, budgets: tuple[int, ...]) -> np.ndarray:
    return np.mean([replay(TASK, strategy, n, budgets)[:-1] for n in range(REPLAYS)], axis=0)


def sb3_fitness(case: Case, macro: tuple[int, ...], seed: int) -> float:
    return sb3_score(case, seed, macro)


if __name__ == "__main__":
    task, budgets = TASKS[TASK], tuple(range(4, PAPERS_RUNS, 4))
    [wanted], reached = true_gains("genetic", (PAPERS_RUNS,)), true_gains("surrogate", budgets)
    runs, ours = next(pair for pair in zip(budgets, reached, strict=True) if pair[1] >= wanted)
    shared = {
        "max_length": task.max_length,
        "confirm": 0,
        "workers": cpu_count(),
        "progress": False,
    }
    fitness = functools.partial(sb3_fitness, Case(task.env, task.learner, task.steps))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        longstride.find_macro(task.env, steps=task.steps, budget=runs, out=folder, **shared)
        between = time.perf_counter()
        longstride.optimize(fitness, 3, budget=PAPERS_RUNS, strategy="genetic", **shared)
        our_time, their_time = between - started, time.perf_counter() - between
    print(f"The paper's recipe: {PAPERS_RUNS} runs, true gain {wanted:.3f}, {their_time:.0f} s")
    print(f"Our default: {runs} runs, true gain {ours:.3f}, {our_time:.1f} s")
    print(f"Ratio: {their_time / our_time:.1f}")
