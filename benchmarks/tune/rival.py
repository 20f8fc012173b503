"""Measure how long Optuna and Stable-Baselines3's PPO take to match the median agent of `tune`.

    python -m benchmarks.tune.rival ZOO/hyperparams/ppo.yml [--minutes 15] [--tasks ID ...]

Optuna's TPE searches the RL Zoo's space with median pruning, on two workers as `tune` had. It is
given the Zoo's `n_envs`, `normalize` and gSDE settings for the task, and its runs have as many
steps as those of `tune`.
"""

import argparse
import statistics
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
from benchmarks.tune.deployed import EPISODES, played, recorded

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
    """Run one worker of the Optuna search, until an agent's return reaches `target` or the time is
    `end`.

    The worker that finds such an agent writes the time into the file `found` in `folder`, which
    stops both. `row` is `tune`'s recorded result for the task, and `entry` has the Zoo's settings
    for it.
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
                (folder / "found").write_text(str(time.time()))
            trial.report(score, check)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    while goes_on():
        study.optimize(objective, n_trials=1, catch=ValueError)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    args = parser.parse_args()
    rows, entries = recorded(), yaml.safe_load(args.settings.read_text())
    print("| Task | `tune` | SB3 with Optuna | The Zoo's recipe, once |\n|---|--:|--:|--:|")
    for task in args.tasks:
        own, entry = [r for r in rows if r["task"] == task], entries[task]
        row = own[0] | {
            key: statistics.median(r[key] for r in own) for key in ("played", "seconds")
        }
        target = row["played"] - WITHIN * (row["played"] - row["random"])
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(2) as pool:
            folder, started = Path(scratch), time.time()
            end = started + 60 * args.minutes
            for each in [pool.submit(search, row, entry, target, folder, i, end) for i in range(2)]:
                each.result()
            found = folder / "found"
            rival = (
                f"{float(found.read_text()) - started:.0f} s"
                if found.exists()
                else f"over {end - started:.0f} s"
            )
            started = time.time()
            once = longstride.train(
                task, learner="sb3:PPO", settings=args.settings, out=folder / "zoo", progress=False
            )
            seconds = time.time() - started
            recipe = f"{seconds:.0f} s, for {played(task, longstride.load_agent(once)):.3g}"
        print(
            f"| {task} | {row['seconds']} s, for {row['played']:.3g} | {rival} | {recipe} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
