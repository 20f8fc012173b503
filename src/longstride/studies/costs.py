"""What a study will cost, before any of it runs."""

import contextlib
import math
import time
from dataclasses import dataclass

import numpy as np

from longstride.learners.sb3_settings import SB3Settings
from longstride.learners.settings import A2CSettings, CuriositySettings, DQNSettings, PPOSettings
from longstride.learners.training import Training
from longstride.macros.choices import choices_of
from longstride.macros.execution import Executor
from longstride.studies.memory import bytes_at_once, workers_in_memory, workers_used
from longstride.studies.plan import Plan

# Rough costs on one CPU core, in seconds: to act on an observation, to learn from one, and the
# overhead of a call of either kind.
_SECONDS = {
    "mlp": (0.6e-6, 3e-6, 70e-6),
    "small": (20e-6, 60e-6, 500e-6),
    "pathak": (120e-6, 300e-6, 1e-3),
    "nature": (450e-6, 1.1e-3, 2e-3),
}
_INPUT_SECONDS = (8e-9, 10e-9)  # more, for each input of an MLP
_EPISODE_STEPS = {"world": 100, "gymnasium": 200, "atari": 1000, "doom": 300}
_SB3_SECONDS = 1e-3
_START_UP_SECONDS = 4
_WORKER_BYTES = 350 * 2**20


@dataclass(frozen=True)
class Cost:
    runs: int
    env_steps: int
    workers: int
    estimated_seconds: float
    estimated_memory_bytes: int


def estimate(plan: Plan, workers: int) -> Cost:
    """Time is a short sample of each environment on this machine, plus a rough cost of learning."""
    workers = workers_used(plan, workers_in_memory(plan, workers))
    by_env = {training.env.name: training for training, _ in [*plan.workload, *plan.evaluation]}
    stepping = {name: stepping_seconds(training) for name, training in by_env.items()}
    trials = [
        (training.steps * (stepping[training.env.name] + learning_seconds(training)), count)
        for training, count in plan.workload
    ]
    playing = sum(
        count
        * _EPISODE_STEPS[training.env.family]
        * (stepping[training.env.name] + _costs(training)[0])
        for training, count in plan.evaluation
    )
    shared_out = (playing + sum(seconds * count for seconds, count in trials)) / workers
    turns = sum(math.ceil(size / workers) for size in plan.batches) or 1  # of the busiest worker
    seconds = max([shared_out, *(turns * each for each, _ in trials)])
    return Cost(
        runs=plan.runs,
        env_steps=sum(training.steps * count for training, count in plan.workload),
        workers=workers,
        estimated_seconds=round(_START_UP_SECONDS + seconds, 1),
        estimated_memory_bytes=workers * _WORKER_BYTES + bytes_at_once(plan, workers)[-1],
    )


def _costs(training: Training) -> tuple[float, float, float]:
    network = getattr(training.settings, "network", "mlp" if training.is_small else "nature")
    act, learn, call = _SECONDS[network if isinstance(network, str) else "nature"]
    inputs = math.prod(training.env.layout.shape) if network == "mlp" else 0
    return act + inputs * _INPUT_SECONDS[0], learn + inputs * _INPUT_SECONDS[1], call


def learning_seconds(training: Training) -> float:
    """For each step."""
    settings = training.settings
    act, learn, call = _costs(training)
    if isinstance(settings, SB3Settings):
        return _SB3_SECONDS + act + learn * getattr(settings, "n_epochs", 1)
    seconds = act + call / settings.n_envs
    if isinstance(settings, PPOSettings):
        seconds += settings.n_epochs * (learn + 4 * call / settings.batch_size)
    elif isinstance(settings, A2CSettings):
        seconds += learn + 4 * call / (settings.n_envs * settings.n_steps)
    elif isinstance(settings, DQNSettings):
        updates = settings.gradient_steps / (settings.train_freq * settings.n_envs)
        learning = max(0, 1 - settings.learning_starts / training.steps)
        seconds += learning * updates * (settings.batch_size * (learn + act) + 4 * call)
    return seconds * (2 if isinstance(settings, CuriositySettings) else 1)


def stepping_seconds(training: Training) -> float:
    env = training.env
    is_batched = env.family == "world" or env.is_envpool
    n_envs = training.settings.n_envs if is_batched else min(2, training.settings.n_envs)
    rng = np.random.default_rng(0)
    with contextlib.closing(env.open(list(range(n_envs)))) as batch:
        executor = Executor(
            batch, choices_of(env.layout.n_actions, ()), action_masks=env.layout.has_masks
        )
        started, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < 0.1:
            draws = rng.random(executor.choice_shape) + 1
            executor.step((draws if executor.masks is None else draws * executor.masks).argmax(1))
            steps += n_envs
    return elapsed / steps
