"""Play the agent that `tune` hands over, and judge its advice on seeds that it never saw.

    python -m benchmarks.tune.deployed run [--tasks WORD ...] [--seeds 0 1 2]
    python -m benchmarks.tune.deployed table

Each run is `longstride tune ID --seed N`, and adds a line to results/deployed.jsonl.
"""

import argparse
import heapq
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import longstride
from benchmarks.tune.tasks import TASKS, Task
from longstride.runtime.folder import open_run
from longstride.studies.confirmation import ROLES

RESULTS = Path(__file__).parents[1] / "results" / "deployed.jsonl"
EPISODES, JUDGING_SEEDS, JUDGING_ROOT = 100, 3, 1000
REPORTED = ["steps", "advice", "name", "tuned_settings", "env_steps"]
REPORTED += ["untrained_score", "default_score", "baseline_score", "score"]


def played(task: str, agent=None, episodes: int = EPISODES) -> float:
    """In a plain loop. Without an agent, the actions are random."""
    env, total = longstride.make_env(task), 0.0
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


def judged(task: Task, result, seed: int, folder: Path) -> dict[str, float]:
    """The variant's gains over the tuned plain agent, on seeds of another root."""
    settings = result.tuned_settings | {"score": "evaluation"}
    compared = longstride.compare(
        task.id,
        learner="ppo",
        variants=[result.variant],
        settings=settings,
        steps=result.steps,
        seeds=JUDGING_SEEDS,
        seed=JUDGING_ROOT + seed,
        out=folder,
        progress=False,
    )
    runs = open_run(compared.folder).records
    means = [statistics.fmean(each.measures.curve) for each in runs]
    sooner = statistics.fmean(means[1::2]) - statistics.fmean(means[::2])
    return {"judged_final": compared.results[1].gain.mean, "judged_curve": sooner}


def run(task: Task, seed: int, folder: Path) -> None:
    started = time.monotonic()
    result = longstride.tune(
        task.id, steps=task.steps, seed=seed, out=folder / "tune", progress=False
    )
    row = {"task": task.id, "seed": seed, "seconds": round(time.monotonic() - started)}
    row |= {name: getattr(result, name) for name in REPORTED}
    row |= {
        "played": played(task.id, longstride.load_agent(result)),
        "random": played(task.id, None, 20),
    }
    if result.advice == "use":
        row |= judged(task, result, seed, folder / "judged")
    row["batches"] = batches_of(open_run(result.folder).records)
    with RESULTS.open("a") as file:
        print(json.dumps(row), file=file)


def batches_of(records) -> list[list[float]]:
    """The seconds of the runs that can go on at once. The confirmation's looks are one batch."""

    def batch(record):
        labels = record.labels
        return "confirm" if labels.role in ROLES else (labels.steps, labels.batch)

    return [
        [round(each.measures.seconds + each.measures.evaluation_seconds, 2) for each in own]
        for _, own in itertools.groupby(records, batch)
    ]


def busy_share(batches: list[list[float]], workers: int) -> float:
    """Each run goes to the first worker that is free. Runs that no look needed count as idle."""
    wall = 0.0
    for batch in batches:
        free = [0.0] * workers
        for seconds in batch:
            heapq.heapreplace(free, free[0] + seconds)
        wall += max(free)
    return sum(map(sum, batches)) / (wall * workers)


def recorded() -> list[dict]:
    return [json.loads(line) for line in RESULTS.read_text().splitlines()]


def table() -> None:
    rows = recorded()
    print("| Task | Steps | Defaults | Settings | Variant | Played | Of the Zoo | Advice |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    for task in TASKS:
        for i, row in enumerate(
            sorted((r for r in rows if r["task"] == task.id), key=lambda r: r["seed"])
        ):
            name = task.id.removeprefix("envpool:MiniGrid-") + " (held out)" * task.is_held_out
            scores = [row["default_score"], row["baseline_score"], row["score"], row["played"]]
            cells = [f"{round(each, 3):.3g}" for each in scores]
            advice, cells[2] = row["advice"], cells[2] * (row["advice"] == "use")
            if advice == "use":
                advice = f"`{row['name']}` ({row['judged_curve']:+.2g}, {row['judged_final']:+.2g})"
            way = (
                f"{(row['played'] - row['random']) / (task.zoo - row['random']):.0%}"
                if task.zoo
                else ""
            )
            print(
                "|",
                " | ".join(["" if i else name, f"{row['steps'] // 1000}k", *cells, way, advice]),
                "|",
            )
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
        for task in (each for each in TASKS if word in each.id):
            with tempfile.TemporaryDirectory() as scratch:
                run(task, seed, Path(scratch))
