"""Choose a trial's device, and set up torch and the memory allocator for the trial."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError, require_extra
from longstride.runtime.openmp import without_spinning

DEVICES = ("auto", "cpu", "cuda")


def keep_freed_memory() -> None:
    """Make glibc's allocator reuse large freed blocks, for the rest of this process's life.

    By default glibc maps each large block anew, and the page faults then take a tenth of a
    network's time. Without glibc, this does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mapped_blocks = -1, -4  # the options' codes in malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mapped_blocks, 0)


def require_torch_for(config: RunConfig) -> None:
    """Raise an InputError if this run needs torch and torch is not installed."""
    if config.uses_torch:
        network = config.settings.network_in_words(config.env)
        require_extra("torch", "torch", subject=f"{config.subject}, with {network},")


def torch_device(asked: str, slot: int, is_small: bool) -> str:
    """Return the torch device for a trial, such as "cpu" or "cuda:1".

    `asked` is one of `DEVICES`. With "auto", a small network stays on the CPU, which is quicker for
    it. `slot` is the worker's number, by which workers are spread over the GPUs in turn.
    """
    require_extra("torch", "torch", subject="A GPU")
    import torch

    if asked == "cpu" or (asked == "auto" and (is_small or not torch.cuda.is_available())):
        return "cpu"
    if not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no GPU. Use cpu or auto.")
    return f"cuda:{slot % torch.cuda.device_count()}"


@contextlib.contextmanager
def seeded_torch(seed: int, threads: int, device: str) -> Iterator[None]:
    """Seed torch, set its thread count and make cuDNN deterministic, for the block's duration."""
    import torch

    earlier_threads = torch.get_num_threads()
    gpus = [] if device == "cpu" else [device]
    deterministic = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    no_spinning = without_spinning() if threads > 1 else contextlib.nullcontext()
    cudnn = deterministic if gpus else contextlib.nullcontext()
    with no_spinning, torch.random.fork_rng(gpus), cudnn:
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        # The optimiser's averages for dead units decay into denormals, which are very slow.
        torch.set_flush_denormal(True)
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(earlier_threads)
