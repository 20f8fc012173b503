"""What a study will cost, before any of it runs."""

import contextlib
import math
import time
from dataclasses import dataclass

import numpy as np
import psutil

from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.learners.settings import A2CSettings, PPOSettings
from longstride.macros.execution import Executor
from longstride.runs.trial import Recipe
from longstride.studies.plan import Plan

# Rough costs on one CPU core, in seconds: to act on an observation, to learn from one, and the
# overhead of a call of either kind.
_SECONDS = {
    "mlp": (0.6e-6, 3e-6, 70e-6),
    "small": (20e-6, 60e-6, 500e-6),
    "pathak": (120e-6, 300e-6, 1e-3),
    "nature": (450e-6, 1.1e-3, 2e-3),
}
_START_UP_SECONDS = 4
_WORKER_BYTES = 350 * 2**20
_BYTES_PER_ENV = {"atari": 3 * 2**20, "doom": 40 * 2**20}


@dataclass(frozen=True)
class Cost:
    runs: int
    env_steps: int
    workers: int
    estimated_seconds: float
    estimated_memory_bytes: int


def estimate(plan: Plan, workers: int) -> Cost:
    """Time is a short sample of each environment on this machine, plus a rough cost of learning."""
    workers = min(workers, plan.runs)
    envs = {recipe.env.name: recipe.env for recipe, _ in plan.workload}
    stepping = {name: _seconds_per_step(env) for name, env in envs.items()}
    trials = [
        (recipe.steps * (stepping[recipe.env.name] + _learning_seconds(recipe)), count)
        for recipe, count in plan.workload
    ]
    shared_out = sum(seconds * count for seconds, count in trials) / workers
    return Cost(
        runs=plan.runs,
        env_steps=sum(recipe.steps * count for recipe, count in plan.workload),
        workers=workers,
        estimated_seconds=round(_START_UP_SECONDS + max([shared_out, *(s for s, _ in trials)]), 1),
        estimated_memory_bytes=workers * (_WORKER_BYTES + _largest_trial_bytes(plan)),
    )


def refuse_beyond_memory(plan: Plan, workers: int) -> None:
    workers = min(workers, plan.runs)
    each, total = _largest_trial_bytes(plan), psutil.virtual_memory().total
    if workers * each > total:
        raise InputError(
            f"Replay buffers and rollouts would take {workers * each / 2**30:,.1f} GiB "
            f"({workers} at once), but this machine has {total / 2**30:,.1f} GiB of memory. "
            "Lower buffer_size, n_steps, n_envs or the number of workers."
        )


def _largest_trial_bytes(plan: Plan) -> int:
    return max((_trial_bytes(recipe) for recipe, _ in plan.workload), default=0)


def _trial_bytes(recipe: Recipe) -> int:
    settings, layout = recipe.settings, recipe.env.layout
    observation = math.prod(layout.shape) * np.dtype(layout.dtype).itemsize
    total = settings.n_envs * _BYTES_PER_ENV.get(recipe.env.family, 0)
    if isinstance(settings, A2CSettings):
        total += settings.n_envs * settings.n_steps * (2 * observation + 8 * layout.n_actions)
    return total


def _learning_seconds(recipe: Recipe) -> float:
    """For each step."""
    settings = recipe.settings
    network = getattr(settings, "network", "mlp")
    act, learn, call = _SECONDS[network if isinstance(network, str) else "nature"]
    seconds = act + call / settings.n_envs
    if isinstance(settings, PPOSettings):
        seconds += settings.n_epochs * (learn + 4 * call / settings.batch_size)
    elif isinstance(settings, A2CSettings):
        seconds += learn + 4 * call / (settings.n_envs * settings.n_steps)
    return seconds


def _seconds_per_step(env: Environment) -> float:
    n_envs = 16 if env.family == "world" else 2
    rng = np.random.default_rng(0)
    with contextlib.closing(env.open(list(range(n_envs)))) as batch:
        executor = Executor(batch, env.layout.n_actions, (), action_masks=env.layout.has_masks)
        started, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < 0.1:
            draws = rng.random(executor.choice_shape) + 1
            executor.step((draws if executor.masks is None else draws * executor.masks).argmax(1))
            steps += n_envs
    return elapsed / steps
