"""Estimate a study's time and memory before it runs, and give hints on making it faster."""

import contextlib
import dataclasses
import importlib.util
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gymnasium.envs.registration import EnvSpec

from longstride.agents.policy import allowed_only
from longstride.agents.trainer import RunConfig
from longstride.envs.categoricals import argmax_of_each
from longstride.envs.envpool import PREFIX
from longstride.errors import choose
from longstride.macros.execution import Executor
from longstride.runtime.devices import DEVICES, torch_device
from longstride.studies.memory import bytes_at_once, workers_in_memory, workers_used
from longstride.studies.plan import Plan
from longstride.studies.settings import Options
from longstride.variant import PLAIN

# Each network's rough costs on one CPU core, in seconds: to act on an observation, to learn from
# one, and the overhead of a call of either kind.
_SECONDS = {
    "mlp": (0.4e-6, 1.1e-6, 25e-6),
    "small": (20e-6, 60e-6, 500e-6),
    "pathak": (120e-6, 300e-6, 1e-3),
    "nature": (450e-6, 1.1e-3, 2e-3),
}
_INPUT_SECONDS = (4e-9, 3e-9)  # what each input of an MLP adds to acting and to learning
# A typical episode's length in each family of environments.
_EPISODE_STEPS = {"world": 100, "gymnasium": 200, "atari": 1000, "doom": 300}
_SB3_SECONDS = 1e-3  # the overhead of Stable-Baselines3 for each step
_START_UP_SECONDS = 4
_WORKER_BYTES = 350 * 2**20

# Envpool's rough seconds for a step, by the package of the Gymnasium environment that it replaces,
# and then its overhead for each call.
_ENVPOOL_SECONDS = {
    "gymnasium.envs.classic_control": 2e-6,
    "gymnasium.envs.toy_text": 2e-6,
    "gymnasium.envs.box2d": 22e-6,
    "minigrid": 9e-6,
}
_ENVPOOL_CALL_SECONDS = 180e-6
_NOTABLE_RATIO, _NOTABLE_SECONDS = 1.5, 3  # the least speed-up and time saved that deserve a hint
_HAS_ID = "import sys, envpool; sys.exit(sys.argv[1] not in envpool.list_all_envs())"


@dataclass(frozen=True)
class Cost:
    """The estimated size of a study, as `--dry-run` shows it."""

    runs: int
    env_steps: int
    workers: int
    estimated_seconds: float
    estimated_memory_bytes: int


def estimate(plan: Plan, workers: int) -> Cost:
    """Estimate a plan's runs, steps, wall time and memory on at most `workers` workers.

    Each environment is timed briefly, and the learners' costs come from a rough table.
    """
    workers = workers_used(plan, workers_in_memory(plan, workers))
    by_env = {config.env.name: config for config in plan.configs}
    stepping = {name: stepping_seconds(config) for name, config in by_env.items()}
    trials = [
        (config.steps * (stepping[config.env.name] + learning_seconds(config)), count)
        for config, count in plan.workload
    ]
    evaluation = sum(
        count
        * _EPISODE_STEPS[config.env.family]
        * (stepping[config.env.name] + _network_seconds(config)[0])
        for config, count in plan.evaluation
    )
    shared_out = (evaluation + sum(seconds * count for seconds, count in trials)) / workers
    # Each batch waits for the one before, so the busiest worker runs this many trials in a row.
    rounds = sum(math.ceil(size / workers) for size in plan.batches) or 1
    seconds = max([shared_out, *(rounds * each for each, _ in trials)])
    return Cost(
        runs=plan.runs,
        env_steps=sum(config.steps * count for config, count in plan.workload),
        workers=workers,
        estimated_seconds=round(min(_START_UP_SECONDS + seconds, plan.seconds), 1),
        estimated_memory_bytes=workers * _WORKER_BYTES + bytes_at_once(plan, workers)[-1],
    )


def _network_seconds(config: RunConfig) -> tuple[float, float, float]:
    """Return the network's rough seconds to act on one sample, to learn from one, and per call."""
    network = config.settings.network_name(config.layout)
    act, learn, call = _SECONDS[network or "nature"]
    inputs = math.prod(config.layout.shape) if network == "mlp" else 0
    return act + inputs * _INPUT_SECONDS[0], learn + inputs * _INPUT_SECONDS[1], call


def learning_seconds(config: RunConfig) -> float:
    """Estimate the seconds per step that the learner spends on acting and on updates."""
    settings = config.settings
    act, learn, call = _network_seconds(config)
    if settings.library != "longstride":
        return _SB3_SECONDS + act + learn * settings.sample_reuse
    acting = act + call / settings.n_envs
    if not settings.has_network:
        return acting
    per_sample = learn + 4 * call / settings.minibatch_size
    if settings.n_target_networks:
        per_sample += act
    learning = settings.update_cost * settings.sample_reuse * per_sample
    if settings.pace == "decision" and settings.step_unit == "env":
        learning /= config.variant.repeat
    return acting + learning * max(0, 1 - settings.warm_up_steps / config.steps)


def stepping_seconds(config: RunConfig) -> float:
    """Measure the environment's seconds per step, by taking random actions for 0.1 seconds."""
    env = config.env
    is_batched = env.family == "world" or env.is_envpool
    n_envs = config.settings.n_envs if is_batched else min(2, config.settings.n_envs)
    rng = np.random.default_rng(0)
    with contextlib.closing(env.open(list(range(n_envs)))) as batch:
        plain = dataclasses.replace(config, variant=PLAIN)
        executor = Executor(batch, plain.strides, action_masks=env.layout.has_masks)
        started, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < 0.1:
            if (box := env.layout.box) is not None:
                executor.step(rng.normal(size=(n_envs, box.low.size)))
            elif (categoricals := env.layout.categoricals) is not None:
                draws = allowed_only(rng.random((n_envs, categoricals.n_entries)), executor.masks)
                executor.step(argmax_of_each(draws, categoricals.sizes))
            else:
                draws = rng.random((n_envs, env.layout.n_actions))
                executor.step(allowed_only(draws, executor.masks).argmax(1))
            steps += n_envs
    return elapsed / steps


def hints(plan: Plan, options: Options) -> list[str]:
    """Return tips on speed for this study: to use envpool, or not to use bfloat16 here."""
    if options.cluster is not None:  # This machine says nothing about the cluster's.
        return []
    return [*_envpool_hints(plan), *_precision_hints(plan, options)]


def _envpool_hints(plan: Plan) -> Iterator[str]:
    """Yield a hint for each environment that would train notably faster in its envpool version."""
    if importlib.util.find_spec("envpool") is None:
        return
    for name, config in {each.env.name: each for each, _ in plan.workload}.items():
        if (pooled := _envpool_seconds(config)) is None:
            continue
        steps = sum(each.steps * count for each, count in plan.workload if each.env.name == name)
        learning, stepping = learning_seconds(config), stepping_seconds(config)
        ratio = (stepping + learning) / (pooled + learning)
        is_notable = ratio >= _NOTABLE_RATIO and steps * (stepping - pooled) >= _NOTABLE_SECONDS
        # Importing envpool here would cost 100 MB for as long as the study runs.
        has_id_command = [sys.executable, "-P", "-c", _HAS_ID, name]
        if is_notable and subprocess.run(has_id_command, capture_output=True).returncode == 0:
            yield (
                f"As {PREFIX}{name} it would train roughly {ratio:.1f} times as fast. That is "
                "another implementation of the task, and so another study."
            )


def _envpool_seconds(config: RunConfig) -> float | None:
    """Estimate the seconds per step under envpool, or return None if envpool doesn't apply."""
    env = config.env
    spec = env.maker.factory if env.maker else None
    is_stepped_alone = env.preprocessing.wrappers or config.settings.raw_observations
    if not isinstance(spec, EnvSpec) or env.args or is_stepped_alone:
        return None
    module, call = spec.entry_point.__module__, _ENVPOOL_CALL_SECONDS / config.settings.n_envs
    return next((each + call for k, each in _ENVPOOL_SECONDS.items() if module.startswith(k)), None)


def _precision_hints(plan: Plan, options: Options) -> Iterator[str]:
    """Yield a hint if the study asks for bfloat16 on a device without instructions for it."""
    configs = (each for each, _ in plan.workload if not each.is_small)
    if any(each.settings.uses_bfloat16 for each in configs):
        from longstride.agents.autograd import has_bfloat16

        device = torch_device(choose("device", options.device, DEVICES), 0, is_small=False)
        if not has_bfloat16(device):
            yield (
                f"precision=bfloat16 won't help here: this {'CPU' if device == 'cpu' else 'GPU'} "
                "has no instructions for it, so training will be slower than with float32."
            )
