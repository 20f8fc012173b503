"""Estimate the memory that trials take, and how many of them this machine can hold at once."""

import contextlib
import importlib.util
import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError
from longstride.studies.plan import Plan

_BYTES_PER_ENV = {"atari": 3 * 2**20, "doom": 40 * 2**20}
_GPU_CONTEXT_BYTES = 2**30  # CUDA's context, cuDNN's workspace and the allocator's cache
_COPIES = 4  # Each weight is held with its gradient and the optimiser's two averages.
# For each convolutional network: the outputs of all convolutions per input pixel, the outputs of
# the last convolution per input pixel, and the width of the dense layer that follows.
_CONVOLUTIONS = {"nature": (3, 0.45, 512), "pathak": (10.6, 0.125, 256), "small": (16, 16, 128)}

logger = logging.getLogger(__name__)


def workers_used(plan: Plan, workers: int) -> int:
    """Return how many of `workers` the plan can keep busy, which its largest batch limits."""
    return max(1, min(workers, max(plan.batches, default=plan.runs)))


def bytes_at_once(plan: Plan, workers: int) -> list[int]:
    """Return the estimated memory for running 1, 2, ... trials at once, up to the workers used.

    Entry i is the sum of the bytes of the plan's i + 1 largest trials.
    """
    sizes = sorted(((_trial_bytes(each), count) for each, count in plan.workload), reverse=True)
    trials = itertools.chain.from_iterable(itertools.starmap(itertools.repeat, sizes))
    return list(itertools.accumulate(itertools.islice(trials, workers_used(plan, workers)))) or [0]


def refuse_beyond_memory(plan: Plan) -> None:
    """Raise an InputError if even one of the plan's trials wouldn't fit in memory."""
    [needed], (limit, whose) = bytes_at_once(plan, 1), memory_limit()
    if needed > limit:
        raise InputError(
            f"The buffers, network and batches of one trial would take {_gib(needed)}, but {whose} "
            f"has {_gib(limit)} of memory. Lower buffer_size, n_steps, n_envs, batch_size or "
            "net_arch, or make the observations smaller."
        )


def workers_in_memory(plan: Plan, workers: int) -> int:
    """Return `workers`, or fewer with a warning if that many trials wouldn't fit in memory."""
    needed, (limit, whose) = bytes_at_once(plan, workers), memory_limit()
    if needed[-1] <= limit:
        return workers
    fitting = max(1, sum(each <= limit for each in needed))
    logger.warning(
        "Trials run %d at a time, since %d would take %s, and %s has %s of memory.",
        *(fitting, len(needed), _gib(needed[-1]), whose, _gib(limit)),
    )
    return fitting


def workers_on_gpus(plan: Plan, workers: int, device: str) -> int:
    """Return `workers`, or fewer with a warning if their networks wouldn't fit on the GPUs.

    Workers are spread over the GPUs in turn, so the first GPU to fill up sets the limit.
    """
    configs = plan.configs
    on_gpu = [
        config
        for config in configs
        if config.settings.has_network and (device == "cuda" or not config.is_small)
    ]
    if device == "cpu" or not on_gpu or not (gpus := gpu_bytes()):
        return workers
    per_trial = _GPU_CONTEXT_BYTES + max(map(_network_bytes, on_gpu))
    fitting = min(max(1, size // per_trial) * len(gpus) + i for i, size in enumerate(gpus))
    if fitting < workers_used(plan, workers):
        logger.warning(
            "Trials run %d at a time, since each takes about %s of a GPU's memory.",
            *(fitting, _gib(per_trial)),
        )
    return min(workers, fitting)


def gpu_bytes() -> list[int]:
    """Return the total memory of each GPU that torch can use, in bytes."""
    has_driver = shutil.which("nvidia-smi") or shutil.which("rocm-smi")
    if not has_driver or importlib.util.find_spec("torch") is None:
        return []  # This avoids the slow import of torch.
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(i).total_memory for i in range(count)]


def memory_limit(root: Path = Path("/")) -> tuple[int, str]:
    """Return the lowest memory limit on this process in bytes, and words for what imposes it.

    The limit is that of the machine, a cgroup or a Slurm job.
    """
    limits = [(psutil.virtual_memory().total, "this machine")]
    limits += [(limit, "this container or job") for limit in _cgroup_limits(root)]
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        limits.append((megabytes * 2**20, "this Slurm job"))
    return min(limits, key=lambda each: each[0])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, in cgroups v1 and v2."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                yield int((root / "sys/fs/cgroup" / controllers / each / name).read_text())


def _slurm(name: str) -> int:
    """Return the environment variable `SLURM_<name>` as an integer, or 0 if it isn't one."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _trial_bytes(config: RunConfig) -> int:
    """Estimate a trial's memory in bytes, erring low since a high estimate can refuse a study."""
    envs = config.settings.n_envs * _BYTES_PER_ENV.get(config.env.family, 0)
    return envs + _buffer_bytes(config) + _network_bytes(config)


def _buffer_bytes(config: RunConfig) -> int:
    """Estimate the bytes of the rollout or the replay buffer."""
    settings, layout = config.settings, config.layout
    observation = math.prod(layout.shape) * np.dtype(layout.dtype).itemsize
    rollout, decisions = settings.rollout_size, min(settings.replay_size, config.steps)
    if settings.library == "sb3":
        copies = 2 if rollout <= config.steps else 1  # A full one is copied, to cut minibatches.
        return copies * rollout * (observation + 32) + decisions * 2 * observation
    if settings.family != "replay":
        return rollout * (2 * observation + 8 * layout.n_actions)
    if layout.is_binary:  # A transition has two observations, with a byte for each number.
        return decisions * (2 * math.prod(layout.shape) + 4 * config.n_dimensions + 16)
    if not layout.is_image:  # A transition has two observations and a Box's action, in float32.
        return decisions * (4 * (2 * math.prod(layout.shape) + config.n_dimensions) + 16)
    # An emulator's stack gains a frame with each primitive step, so a macro brings several.
    is_stack = config.env.maker is None
    has_macros = config.variant.has_strides
    new_frames = decisions * (layout.shape[0] if has_macros or not is_stack else 1)
    if is_stack and settings.step_unit == "env":
        new_frames = min(new_frames, config.steps)
    return new_frames * (observation // layout.shape[0] + 48) + decisions * 200


def _network_bytes(config: RunConfig) -> int:
    """Estimate the bytes of the networks' weights and of the activations for one batch."""
    settings, layout = config.settings, config.layout
    if not settings.has_network:
        return 0
    inputs = math.prod(layout.shape)
    network, copies = settings.network_name(layout), _COPIES
    if network == "mlp":
        outputs = config.n_choices + config.n_dimensions
        convolved, sizes = 0.0, [inputs, *settings.hidden_layers, outputs]
        copies = _COPIES * settings.n_networks + settings.n_target_networks
    elif network is not None:
        shapes = [layout.shape] if layout.is_image else [each.shape for each in layout.pictures]
        pixels = sum(math.prod(shape[1:]) for shape in shapes)
        per_pixel, features, width = _CONVOLUTIONS[network]
        convolved, sizes = inputs + pixels * per_pixel, [int(pixels * features), width]
    else:  # The size of the user's own network is unknown until it runs.
        convolved, sizes = 0.0, [inputs]
    weights = sum(math.prod(pair) for pair in itertools.pairwise(sizes))
    batch = settings.minibatch_size
    if settings.family == "on-policy":  # A short run never fills its rollout.
        batch = min(batch, max(config.steps, settings.n_envs))
    return int(4 * (copies * weights + batch * (convolved + sum(sizes))))


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
