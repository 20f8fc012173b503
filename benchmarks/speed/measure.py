"""One timed run, in a process of its own that is held to one core."""

import dataclasses
import multiprocessing
import os
import resource
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from benchmarks.speed.cases import Case, sb3_model
from longstride.envs.environment import Environment
from longstride.runtime.training import new_trainer
from longstride.runtime.trial import Workspace


class Timing(NamedTuple):
    steps_per_second: float  # of training, without start-up
    peak_mib: float  # of the main process
    shares: dict[str, float]


def on_one_core(function: Callable[..., Any], *arguments: Any) -> Any:
    # These imports are most of a short run's time, and a fork server pays for them only once.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "benchmarks.speed.measure"])
    core = {max(os.sched_getaffinity(0))}
    with ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, core)) as pool:
        return pool.submit(function, *arguments).result()


def time_ours(case: Case, macros: tuple = (), split: bool = False) -> Timing:
    training = case.training(macros)
    log = dataclasses.replace(training, steps=case.steps).new_log()
    spent: Counter[str] = Counter()

    with new_trainer(training, Workspace("cpu")) as (_, learner):
        if split:
            _instrument(learner, spent)
        ends = [log.seconds for _ in learner.train(log) if log.finished]
    shares = {part: seconds / ends[0] for part, seconds in spent.items()}
    return Timing(log.env_steps / ends[0], _peak_mib(), shares | {"rest": 1 - sum(shares.values())})


def time_sb3(case: Case, processes: bool) -> Timing:
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model, starts = sb3_model(case.training(), processes=processes), []
    # The clock starts after the first step, so that opening and resetting are left out here too.
    model.learn(case.steps, lambda *_: bool(starts or starts.append(time.perf_counter()) or True))
    seconds = time.perf_counter() - starts[0]
    model.env.close()
    return Timing(model.num_timesteps / seconds, _peak_mib(), {})


def replay_bytes(case: Case) -> tuple[float, float]:
    """The bytes that a stored step takes: ours, by the allocator's count, and SB3's."""
    import tracemalloc

    from longstride.agents.off_policy import experiences
    from longstride.agents.replay import Replay

    training, steps = case.training(), 2000
    log = dataclasses.replace(training, steps=steps).new_log()
    with new_trainer(training, Workspace("cpu")):
        tracemalloc.start()
        replay = Replay(steps, training.env.layout, training.n_choices, masked=False)
        for experience in experiences(training, log, None, warm_up=steps):
            replay.add(experience)
        ours = tracemalloc.get_traced_memory()[0] / steps
    buffer = sb3_model(training).replay_buffer
    return ours, sum(
        getattr(part, "nbytes", 0) for part in vars(buffer).values()
    ) / buffer.buffer_size


def _instrument(learner: Any, spent: Counter[str]) -> None:
    """Time the outermost of the calls that make up each part."""
    busy = False

    def clock(owner: Any, name: str, part: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            nonlocal busy
            if busy:
                return function(*arguments)
            busy, started = True, time.perf_counter()
            result = function(*arguments)
            busy = False
            spent[part] += time.perf_counter() - started
            return result

        setattr(owner, name, timed)

    def open_timed(*arguments: Any, open_batch: Any = Environment.open, **options: Any) -> Any:
        batch = open_batch(*arguments, **options)
        for name in ("step", "reset"):
            clock(batch, name, "environment")
        return batch

    Environment.open = open_timed
    clock(learner, "update", "learning")
    if hasattr(learner, "q_values"):
        clock(learner, "q_values", "acting")
    else:
        for name in ("act", "end_rollout"):
            clock(learner.engine, name, "acting")


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
