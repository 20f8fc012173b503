"""Wall time to an equally good, confirmed answer. Run it on an idle machine.

    python benchmarks/tune/headline.py [TASK...]

The rival is what a researcher would write: Optuna's TPE for 40 runs of Stable-Baselines3's PPO
under a macro wrapper, on all cores, and then 5 seeds a side. `tune` is timed as a whole command,
on envpool where its dry run recommends that. It gets the smallest of a few budgets at which its
advice has 95% of the rival's gain.
Both answers are judged as in `measure.py`, on Gymnasium and on seeds of their own.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import loky
from measure import judge
from tasks import TASKS
from tpe import best_variant

from longstride.learners import with_variant
from longstride.runtime.training import TrainingSpec
from longstride.runtime.trial import Workspace
from longstride.stats.verdicts import gain
from longstride.studies.settings import DEFAULT_BUDGET, TuneStudy
from longstride.studies.trainings import environments_of, plain_training, variant_for

STEPS = {"MountainCarContinuous": 60_000, "MiniGrid-Empty-16x16": 40_000, "Pendulum": 100_000}
BUDGETS, ENOUGH, CONFIRMING = (6, 10, 20, DEFAULT_BUDGET), 0.95, 5
OUR_PPO = {
    **{"n_envs": 16, "n_steps": 32, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01},
    **{"learning_rate": 2e-3, "lr_schedule": "linear", "score": "auc"},
}


def score_of(plain, variant, seed):
    training = with_variant(plain, variant_for(plain, variant))
    return (
        TrainingSpec(dataclasses.replace(training, seed=seed), 0)
        .run(Workspace("cpu"))
        .measures.score
    )


def by_rival(task, steps):
    study = TuneStudy(env=task.env, steps=steps)
    [env] = environments_of(study, [task.env])
    with_codebook = study.model_copy(update={"actions": 3} if env.has_box_actions else {})
    plain = plain_training(with_codebook, env, "sb3:PPO", OUR_PPO)
    with loky.ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1"}) as pool:
        variant = best_variant(
            lambda variant, number: pool.submit(score_of, plain, variant, number).result(),
            DEFAULT_BUDGET,
            seed=0,
            jobs=loky.cpu_count(),
            n_actions=env.layout.n_actions,
            can_pace=True,
            explorers=(),
        )
        seeds = range(DEFAULT_BUDGET, DEFAULT_BUDGET + CONFIRMING) if variant else ()
        for run in [pool.submit(score_of, plain, v, s) for s in seeds for v in (variant, {})]:
            run.result()
    return variant


def tune_command(env, steps):
    return [sys.executable, "-m", "longstride", "tune", env, "--steps", str(steps)]


def recommended_id(env, steps):
    said = subprocess.run([*tune_command(env, steps), "--dry-run"], capture_output=True, text=True)
    return f"envpool:{env}" if "envpool:" in said.stderr else env


def by_tune(task, steps, env, budget, out):
    command = [*tune_command(env, steps), "--budget", str(budget), "--out", out, "--json"]
    found = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return found["variant"] if found["advice"] == "use" else {}


def measure(name, out):
    task, steps = TASKS[name], STEPS[name]

    def seconds_and_gain(find, *arguments):
        started = time.perf_counter()
        variant = find(task, steps, *arguments)
        seconds = time.perf_counter() - started
        scores = judge(task, variant, steps, out, None)
        return seconds, gain(scores["scores"], scores["plain"]).mean

    their_seconds, wanted = seconds_and_gain(by_rival)
    print(f"{name}: the rival takes {their_seconds:.0f} s for a gain of {wanted:+.3g}", flush=True)
    env, is_matched = recommended_id(task.env, steps), False
    for budget in BUDGETS:
        if is_matched and budget != DEFAULT_BUDGET:
            continue
        seconds, ours = seconds_and_gain(by_tune, env, budget, out / str(budget))
        is_matched |= (matches := ours > 0 and ours >= ENOUGH * wanted)
        outcome = f"{their_seconds / seconds:.1f} times as fast" if matches else "not as good"
        print(f"  {env} at {budget}: {seconds:.0f} s for {ours:+.3g}, {outcome}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(STEPS))
    for name in parser.parse_args().tasks:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))
