"""Play the agent that `tune` hands over on the plain environment, beside what `tune` reported.

    python benchmarks/deployed.py run [--tasks ID ...] [--seeds 0 1 2]
    python benchmarks/deployed.py table

Each run is `longstride tune ID --seed N`, and adds a line to results/deployed.jsonl.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym

import longstride
from longstride.deploy.agent import Agent

RESULTS = Path(__file__).parent / "results" / "deployed.jsonl"
TARGETS = {
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "MountainCar-v0": -125,
    "Acrobot-v1": -95,
    "minigrid:MiniGrid-DoorKey-5x5-v0": 0.9,
}
EPISODES = 100
REPORTED = ["steps", "advice", "name", "tuned_settings"]
REPORTED += ["untrained_score", "default_score", "baseline_score", "score"]


def played(agent: Agent, task: str) -> float:
    env, returns = gym.make(task), []
    for seed in range(EPISODES):
        observation, _ = env.reset(seed=1_000_000 + seed)
        state, total, is_over = None, 0.0, False
        while not is_over:
            action, state = agent.predict(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


def run(task: str, seed: int, folder: Path, results: Path) -> None:
    started = time.monotonic()
    result = longstride.tune(task, seed=seed, out=folder / f"{task.split(':')[-1]}-{seed}")
    row = {"task": task, "seed": seed, "seconds": round(time.monotonic() - started)}
    row |= {name: getattr(result, name) for name in REPORTED}
    row["played"] = played(longstride.load_agent(result), task)
    with results.open("a") as file:
        print(json.dumps(row), file=file)


def table(results: Path) -> None:
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    print("| Task | Target | Seed | Defaults | Tuned | Advice | Reported | Played |")
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    for row in sorted(rows, key=lambda row: (row["task"], row["seed"])):
        advice = f"use `{row['name']}`" if row["advice"] == "use" else row["advice"]
        scores = ("default_score", "baseline_score", "score", "played")
        default, tuned, reported, real = (f"{row[name]:.3g}" for name in scores)
        cells = [row["task"].split(":")[-1], TARGETS.get(row["task"], ""), row["seed"]]
        print("|", " | ".join(map(str, [*cells, default, tuned, advice, reported, real])), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("--tasks", nargs="+", default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--out", type=Path, help="where to keep the run folders")
    args = parser.parse_args()
    if args.command == "table":
        table(args.results)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for seed in args.seeds:
                for task in args.tasks:
                    run(task, seed, args.out or Path(scratch), args.results)
