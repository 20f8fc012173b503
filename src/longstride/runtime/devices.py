"""Choose a trial's device, and set the global state of torch and the allocator for it."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

from longstride.agents.trainer import RunConfig
from longstride.errors import InputError, require_extra
from longstride.runtime.openmp import without_spinning

DEVICES = ("auto", "cpu", "cuda")


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. It would map each anew, and page faults are then a tenth of
    a network's time. This lasts for the process: glibc can't undo it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mapped_blocks = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mapped_blocks, 0)


def require_torch_for(config: RunConfig) -> None:
    """Refuse a training that needs torch where that is not installed."""
    if config.uses_torch:
        network = config.settings.network_in_words(config.env)
        require_extra("torch", "torch", subject=f"{config.subject}, with {network},")


def torch_device(asked: str, slot: int, is_small: bool) -> str:
    """Choose a device. Workers take the GPUs in turn.

    `auto` leaves small networks on the CPU, which is quicker for them.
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
    import torch

    earlier_threads = torch.get_num_threads()
    gpus = [] if device == "cpu" else [device]
    exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    patient = without_spinning() if threads > 1 else contextlib.nullcontext()
    with patient, torch.random.fork_rng(gpus), exact if gpus else contextlib.nullcontext():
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
