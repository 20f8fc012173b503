"""Measure the CPU time that Optuna and Stable-Baselines3's PPO take to match `tune`'s agent.

    python -m benchmarks.tune.rival ZOO/hyperparams/ppo.yml [--minutes 15] [--tasks ID ...]

Optuna's TPE searches the RL Zoo's space with median pruning, on two workers as `tune` had. It is
given the Zoo's `n_envs`, `normalize` and gSDE settings for the task, and its runs have as many
steps as those of `tune`. It gives up after `--minutes` of wall time.
"""

import argparse
import functools
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import optuna
import torch
import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

import longstride
from benchmarks.tune.deployed import EPISODES, cpu_seconds, played, recorded

TASKS = ("Pendulum-v1", "MountainCarContinuous-v0", "MountainCar-v0")
WITHIN = 0.02  # how far a match may fall short, as a share of the lead of tune's agent over random
CHECKS = 4  # the evaluations in each run, after any of which it may be pruned


def suggested(trial: optuna.Trial) -> dict:
    """Draw PPO's settings for an Optuna trial from the RL Zoo's search space."""

    def among(name, *values):
        return trial.suggest_categorical(name, values)

    def between(name, low, high):
        return trial.suggest_float(name, low, high, log=True)

    layers = {1: [64], 2: [64, 64], 3: [256, 256]}[among("net_arch", 1, 2, 3)]
    activation = getattr(torch.nn, among("activation_fn", "Tanh", "ReLU"))
    return {
        "batch_size": among("batch_size", 32, 64, 128, 256, 512),
        "n_steps": among("n_steps", 32, 64, 128, 256, 512, 1024, 2048),
        "gamma": 1 - between("gamma", 1e-4, 0.03),
        "gae_lambda": 1 - between("gae_lambda", 1e-4, 0.1),
        "learning_rate": between("learning_rate", 1e-5, 2e-3),
        "ent_coef": between("ent_coef", 1e-8, 0.1),
        "clip_range": among("clip_range", 0.1, 0.2, 0.3, 0.4),
        "n_epochs": among("n_epochs", 1, 5, 10, 20),
        "max_grad_norm": trial.suggest_float("max_grad_norm", 0.3, 2),
        "policy_kwargs": {"net_arch": layers, "activation_fn": activation},
    }


def search(row: dict, entry: dict, target: float, folder: Path, worker: int, end: float) -> None:
    """Run one worker of the search, until an agent's return reaches `target` or it is time `end`.

    The worker that finds such an agent makes the file `found` in `folder`, which stops both. `row`
    is `tune`'s recorded result for the task, and `entry` has the Zoo's settings for it.
    """
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = optuna.storages.journal.JournalFileBackend(str(folder / "journal"))
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(journal),
        sampler=optuna.samplers.TPESampler(seed=worker, multivariate=True),
        pruner=optuna.pruners.MedianPruner(),
        study_name="rival",
        direction="maximize",
        load_if_exists=True,
    )

    def goes_on(*_) -> bool:
        return time.time() < end and not (folder / "found").exists()

    def objective(trial: optuna.Trial) -> float:
        settings = suggested(trial) | {
            k: entry[k] for k in ("use_sde", "sde_sample_freq") if k in entry
        }
        envs, judge = (
            make_vec_env(row["task"], n, trial.number * 100 + n) for n in (entry["n_envs"], 10)
        )
        if entry.get("normalize"):
            envs, judge = VecNormalize(envs, gamma=settings["gamma"]), VecNormalize(judge, False)
        model = PPO("MlpPolicy", envs, seed=trial.number, device="cpu", **settings)
        for check in range(CHECKS):
            model.learn(row["steps"] // CHECKS, goes_on, reset_num_timesteps=False)
            if not goes_on():
                raise optuna.TrialPruned
            sync_envs_normalization(envs, judge)
            score = evaluate_policy(model, judge, 10)[0]
            if score >= target and evaluate_policy(model, judge, EPISODES)[0] >= target:
                (folder / "found").touch()
            trial.report(score, check)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    while goes_on():
        study.optimize(objective, n_trials=1, catch=ValueError)


def search_on_two_workers(row: dict, entry: dict, minutes: float) -> str:
    """Search for an agent that matches the one in `row`, and return the table's cell on that."""
    target = row["played"] - WITHIN * (row["played"] - row["random"])
    cpu_before, end = cpu_seconds(), time.time() + 60 * minutes
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(2) as pool:
            work = functools.partial(search, row, entry, target, Path(scratch), end=end)
            list(pool.map(work, range(2)))
        is_found = Path(scratch, "found").exists()
    return f"{'' if is_found else 'Not within '}{cpu_seconds() - cpu_before:.0f} s"


def train_the_zoos_recipe(task: str, settings: Path) -> str:
    """Train PPO once with the Zoo's hand-tuned settings, and return the table's cell on that."""
    with tempfile.TemporaryDirectory() as scratch:
        cpu_before = cpu_seconds()
        result = longstride.train(
            task, learner="sb3:PPO", settings=settings, out=scratch, progress=False
        )
        seconds = cpu_seconds() - cpu_before
        return f"{seconds:.0f} s, for {played(task, longstride.load_agent(result)):.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    args = parser.parse_args()
    rows, entries = recorded(), yaml.safe_load(args.settings.read_text())
    print("| Task | `tune` | SB3 with Optuna | The Zoo's recipe, once |\n|---|--:|--:|--:|")
    for task in args.tasks:
        row = next(each for each in rows if (each["task"], each["seed"]) == (task, 0))
        rival = search_on_two_workers(row, entries[task], args.minutes)
        recipe = train_the_zoos_recipe(task, args.settings)
        ours = f"{row['cpu_seconds']} s, for {row['played']:.3g}"
        print(f"| {task} | {ours} | {rival} | {recipe} |", flush=True)


if __name__ == "__main__":
    main()
