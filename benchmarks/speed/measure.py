"""Time single training runs, ours or Stable-Baselines3's, each in a new process on one core."""

import contextlib
import dataclasses
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.cases import Case, sb3_model
from longstride.envs.batch import GAME_OVER
from longstride.runtime.training import new_trainer
from longstride.runtime.trial import Workspace


class Timing(NamedTuple):
    """The speed and the peak memory of one training run."""

    steps_per_second: float  # of training, without start-up
    peak_mib: float  # of the main process


def on_one_core(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `function(*arguments)`, from a new process pinned to one core."""
    # Imports would take most of a short run's time, and a fork server does them only once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.speed.measure"])
    core = {max(os.sched_getaffinity(0))}
    with ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, core)) as pool:
        return pool.submit(function, *arguments).result()


def time_ours(case: Case, macros: tuple = ()) -> Timing:
    """Train our learner on a case, with these macros, and return its speed and memory."""
    config = case.config(macros)
    # A short, untimed run first loads Numba's compiled code, just as SBX gets one to compile in.
    for steps in (case.steps // 4, case.steps):
        log = dataclasses.replace(config, steps=steps).new_log()
        with new_trainer(config, Workspace("cpu")) as (_, learner):
            ends = [log.seconds for _ in learner.train(log) if log.finished]
    return Timing(log.env_steps / ends[0], _peak_mib())


def environments_rate(case: Case) -> float:
    """Return the steps per second of a case's environments alone, under random actions."""
    config, rng = case.config(), np.random.default_rng(0)
    members = np.arange(config.settings.n_envs)
    shape = (case.steps // len(members), len(members))
    if config.is_continuous:
        every = rng.uniform(-1, 1, (*shape, config.n_dimensions)).astype(np.float32)
    else:
        every = rng.integers(config.n_choices, size=shape)
    with contextlib.closing(config.env.open(members.tolist())) as batch:
        started = time.perf_counter()
        for actions in every:
            if len(ended := (batch.step(members, actions)[1] & GAME_OVER).nonzero()[0]):
                batch.reset(ended)
        return every.shape[0] * len(members) / (time.perf_counter() - started)


def time_sb3(case: Case, processes: bool) -> Timing:
    """Train Stable-Baselines3's learner on a case, and return its speed and memory."""
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model, starts = sb3_model(case.config(), processes=processes), []
    # The clock starts after the first step, so that opening and resetting are left out here too.
    model.learn(case.steps, lambda *_: bool(starts or starts.append(time.perf_counter()) or True))
    seconds = time.perf_counter() - starts[0]
    model.env.close()
    return Timing(model.num_timesteps / seconds, _peak_mib())


def replay_bytes(case: Case) -> tuple[float, float]:
    """Return the bytes that one step takes in our replay buffer, and in SB3's.

    Ours are counted by tracemalloc.
    """
    import tracemalloc

    from longstride.agents.off_policy import experiences
    from longstride.agents.replay import Replay

    config, steps = case.config(), 2000
    log = dataclasses.replace(config, steps=steps).new_log()
    with new_trainer(config, Workspace("cpu")):
        tracemalloc.start()
        replay = Replay(steps, config)
        for experience in experiences(config, log, None, warm_up_steps=steps):
            replay.add(*experience, experience.outcome.next_observations)
        ours = tracemalloc.get_traced_memory()[0] / steps
    buffer = sb3_model(config).replay_buffer
    return ours, sum(
        getattr(part, "nbytes", 0) for part in vars(buffer).values()
    ) / buffer.buffer_size


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
