"""Estimate the memory that trials take, and how many of them this machine can hold at once."""

import contextlib
import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from longstride.agents.settings import A2CSettings, DQNSettings, NetworkSettings
from longstride.agents.trainer import Training
from longstride.errors import InputError
from longstride.integrations.sb3_settings import SB3BoxSettings, SB3DQNSettings, SB3Settings
from longstride.studies.plan import Plan

_BYTES_PER_ENV = {"atari": 3 * 2**20, "doom": 40 * 2**20}
_GPU_CONTEXT_BYTES = 2**30  # CUDA's own, cuDNN's workspace and the allocator's cache
_COPIES = 4  # of each weight: itself, its gradient, and the optimiser's two averages
# For each pixel of an image: the outputs of all convolutions, and of the last. Then the width of
# the dense layer after them.
_CONVOLUTIONS = {"nature": (3, 0.45, 512), "pathak": (10.6, 0.125, 256), "small": (16, 16, 128)}

logger = logging.getLogger(__name__)


def workers_used(plan: Plan, workers: int) -> int:
    """Return how many workers start, which is at most the size of the largest batch."""
    return max(1, min(workers, max(plan.batches, default=plan.runs)))


def bytes_at_once(plan: Plan, workers: int) -> list[int]:
    """Return the bytes of the largest trial, the two largest, and so on up to all that overlap."""
    sizes = sorted(((_trial_bytes(each), count) for each, count in plan.workload), reverse=True)
    trials = itertools.chain.from_iterable(itertools.starmap(itertools.repeat, sizes))
    return list(itertools.accumulate(itertools.islice(trials, workers_used(plan, workers)))) or [0]


def refuse_beyond_memory(plan: Plan) -> None:
    [needed], (limit, whose) = bytes_at_once(plan, 1), memory_limit()
    if needed > limit:
        raise InputError(
            f"The buffers, network and batches of one trial would take {_gib(needed)}, but {whose} "
            f"has {_gib(limit)} of memory. Lower buffer_size, n_steps, n_envs, batch_size or "
            "net_arch, or make the observations smaller."
        )


def workers_in_memory(plan: Plan, workers: int) -> int:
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
    """Limit the workers to what the GPUs hold. They take GPUs in turn, until the first is full."""
    trainings = plan.trainings
    on_gpu = [
        t for t in trainings if t.settings.has_network and (device == "cuda" or not t.is_small)
    ]
    if device == "cpu" or not on_gpu or not (gpus := gpu_bytes()):
        return workers
    each = _GPU_CONTEXT_BYTES + max(map(_network_bytes, on_gpu))
    fitting = min(max(1, size // each) * len(gpus) + i for i, size in enumerate(gpus))
    if fitting < workers_used(plan, workers):
        logger.warning(
            "Trials run %d at a time, since each takes about %s of a GPU's memory.",
            *(fitting, _gib(each)),
        )
    return min(workers, fitting)


def gpu_bytes() -> list[int]:
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return []  # which spares this process the import of torch
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(i).total_memory for i in range(count)]


def memory_limit(root: Path = Path("/")) -> tuple[int, str]:
    """Return the lowest memory limit on this process, in bytes, and what sets it."""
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
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _trial_bytes(training: Training) -> int:
    """Estimate a trial's memory. The estimate errs low, since it can get a study refused."""
    envs = training.settings.n_envs * _BYTES_PER_ENV.get(training.env.family, 0)
    return envs + _buffer_bytes(training) + _network_bytes(training)


def _buffer_bytes(training: Training) -> int:
    settings, layout = training.settings, training.env.layout
    observation = math.prod(layout.shape) * np.dtype(layout.dtype).itemsize
    if isinstance(settings, A2CSettings):
        return _rollout_size(training) * (2 * observation + 8 * layout.n_actions)
    if isinstance(settings, SB3DQNSettings | SB3BoxSettings):
        return min(settings.buffer_size, training.steps) * 2 * observation
    if isinstance(settings, SB3Settings):
        # A rollout is copied once it is full, to cut minibatches from.
        size = _rollout_size(training)
        return size * (observation + 32) * (2 if size <= training.steps else 1)
    if not isinstance(settings, DQNSettings):
        return 0
    decisions = min(settings.buffer_size, training.steps)
    if not layout.is_image:
        return decisions * (2 * observation + 16)
    # An emulator's stack gains a frame with each primitive step, so a macro brings several.
    is_stack = training.env.maker is None
    has_macros = training.variant.has_strides
    new_frames = decisions * (layout.shape[0] if has_macros or not is_stack else 1)
    if is_stack and settings.step_unit == "env":
        new_frames = min(new_frames, training.steps)
    return new_frames * (observation // layout.shape[0] + 48) + decisions * 200


def _network_bytes(training: Training) -> int:
    """Estimate the bytes of a network's weights and of its activations for one batch."""
    settings, layout = training.settings, training.env.layout
    if not settings.has_network:
        return 0
    inputs = math.prod(layout.shape)
    network = getattr(settings, "network", "mlp" if training.is_small else "nature")
    if network == "mlp":
        convolved, sizes = 0.0, [inputs, *_hidden_layers(training), training.n_choices]
    elif isinstance(network, str):
        shapes = [layout.shape] if layout.is_image else [each.shape for each in layout.pictures]
        pixels = sum(math.prod(shape[1:]) for shape in shapes)
        outputs, features, width = _CONVOLUTIONS[network]
        convolved, sizes = inputs + pixels * outputs, [int(pixels * features), width]
    else:  # the user's own, whose size only running it would tell
        convolved, sizes = 0.0, [inputs]
    weights = sum(math.prod(pair) for pair in itertools.pairwise(sizes))
    batch = getattr(settings, "batch_size", math.inf)
    if hasattr(settings, "gae_lambda"):  # on-policy, with a value network beside an MLP's policy
        batch = min(batch, _rollout_size(training), max(training.steps, settings.n_envs))
        weights *= 2 if network == "mlp" else 1
    return int(4 * (_COPIES * weights + batch * (convolved + sum(sizes))))


def _hidden_layers(training: Training) -> Sequence[int]:
    settings = training.settings
    if isinstance(settings, NetworkSettings):
        return settings.net_arch
    layers = getattr(settings, "policy_kwargs", {}).get("net_arch", (64, 64))
    if isinstance(layers, dict):
        layers = layers.get("pi", ())
    is_list = isinstance(layers, list | tuple)
    return [width for width in layers if isinstance(width, int)] if is_list else ()


def _rollout_size(training: Training) -> int:
    return training.settings.n_envs * getattr(training.settings, "n_steps", 1)


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
