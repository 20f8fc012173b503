"""Run `tune` on each task, and measure the agent that it hands over in an ordinary Gymnasium loop.

    python -m benchmarks.tune.deployed run [--tasks WORD ...] [--seeds 0 1 2]
    python -m benchmarks.tune.deployed table

`run` calls `tune` for each task and seed that results/deployed.jsonl lacks, and adds a line to that
file. A WORD picks the tasks that have it in their name or group. `table` prints the results.
"""

import argparse
import heapq
import itertools
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import longstride
from benchmarks.tune.tasks import TASKS, Task
from longstride.runtime.folder import open_run
from longstride.studies.confirmation import ROLES

RESULTS = Path(__file__).parents[1] / "results" / "deployed.jsonl"
EPISODES = 100
REPORTED = ["steps", "advice", "name", "variant_learner", "baseline_learner", "baseline_settings"]
REPORTED += ["env_steps", "untrained_score", "baseline_score", "variant_score", "agent_score"]


def played(task: str, agent=None, episodes: int = EPISODES, **env_args) -> float:
    """Return an agent's mean return on a task, in an ordinary Gymnasium loop.

    Without an agent, the actions are random.
    """
    env, total = longstride.make_env(task, **env_args), 0.0
    env.action_space.seed(0)
    env.reset(seed=1_000_000)
    for _ in range(episodes):
        (observation, _), state, ends = env.reset(), None, ()
        while not any(ends):
            action, state = (
                agent.predict(observation, state) if agent else (env.action_space.sample(), None)
            )
            observation, reward, *ends, _ = env.step(action)
            total += float(reward)
    return total / episodes


def cpu_seconds() -> float:
    """Return the processor time of this process, and of its descendants that have ended."""
    return sum(os.times()[:4])


def run(task: Task, seed: int, folder: Path) -> None:
    """Run `tune` on one task and seed, play its agent, and append the results to the file."""
    started, env_args = time.monotonic(), task.more.get("env_args", {})
    cpu_before = cpu_seconds()
    result = longstride.tune(task.id, steps=task.steps, seed=seed, out=folder, **task.more)
    row = {"task": task.name, "seed": seed, "seconds": round(time.monotonic() - started)}
    row["cpu_seconds"] = round(cpu_seconds() - cpu_before)
    row |= {name: getattr(result, name) for name in REPORTED}
    row |= {
        "gain": result.to_json()["gain"],
        "played": played(task.id, longstride.load_agent(result), **env_args),
        "random": played(task.id, None, 20, **env_args),
        "batches": batches_of(open_run(result.folder).records),
    }
    with RESULTS.open("a") as file:
        print(json.dumps(row), file=file)


def batches_of(records) -> list[list[float]]:
    """Return the seconds that each trial took, grouped into the batches that can run in parallel.

    The whole confirmation counts as one batch, since idle workers train its later seeds early.
    """

    def batch(record):
        labels = record.labels
        return "confirm" if labels.role in ROLES else (labels.steps, labels.batch)

    return [
        [round(each.measures.own_seconds + each.measures.evaluation_seconds, 2) for each in own]
        for _, own in itertools.groupby(records, batch)
    ]


def busy_share(batches: list[list[float]], workers: int) -> float:
    """Simulate the batches on this many workers, and return the share of the time that they work.

    Each trial goes to the first free worker, and a batch starts when the one before it has ended.
    Seeds that were trained early but never needed aren't in `batches`, so they count as idle time.
    """
    wall = 0.0
    for batch in batches:
        free = [0.0] * workers
        for seconds in batch:
            heapq.heapreplace(free, free[0] + seconds)
        wall += max(free)
    return sum(map(sum, batches)) / (wall * workers)


def recorded() -> list[dict]:
    """Return the rows of results/deployed.jsonl, one for each task and seed."""
    return [json.loads(line) for line in RESULTS.read_text().splitlines()]


def _number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 3):.{4 if abs(value) > 999 else 3}g}"


def table() -> None:
    """Print the results as a Markdown table, and how busy 2, 8 and 16 workers would have been."""
    rows = recorded()
    print("| Task | Steps | Best plain | Best with strides | Advice | Played | Published |")
    print("|---|--:|---|---|---|--:|--:|")
    for task in TASKS:
        for row in sorted((r for r in rows if r["task"] == task.name), key=lambda r: r["seed"]):
            cells = [
                task.name + " (held out)" * (task.group == "held out"),
                f"{row['steps'] // 1000}k",
                f"{_number(row['baseline_score'])} ({row['baseline_learner']})",
                f"{_number(row['variant_score'])} ({row['variant_learner']}, `{row['name']}`)",
                str(row["advice"]),
                _number(row["played"]),
                _number(task.published),
            ]
            print(f"| {' | '.join(cells)} |")
    missing = [task.name for task in TASKS if all(row["task"] != task.name for row in rows)]
    print(f"\nNot run: {', '.join(missing) or 'none'}")
    # A study with a time limit goes on to train its agent, so its size says nothing of the race.
    timed = {task.name for task in TASKS if "time" in task.more}
    rows = [row for row in rows if row["task"] not in timed]
    for workers in (2, 8, 16):
        shares = [busy_share(row["batches"], workers) for row in rows]
        low, middle, high = min(shares), statistics.median(shares), max(shares)
        print(f"{workers} workers are busy for {middle:.0%} of the time ({low:.0%} to {high:.0%})")
    print(
        f"The most runs' worth of steps: {max(row['env_steps'] / row['steps'] for row in rows):.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("--tasks", nargs="+", default=[""])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    if args.command == "table":
        table()
    for seed, word in itertools.product(args.seeds, args.tasks) if args.command == "run" else ():
        for task in (each for each in TASKS if word in f"{each.name} {each.group}"):
            if any((row["task"], row["seed"]) == (task.name, seed) for row in recorded()):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                run(task, seed, Path(scratch))
