"""Mixed precision: layers compute in bfloat16, while weights, heads and losses stay float32."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

Layers = Callable[[Tensor], Tensor]

_CPU_INFO = Path("/proc/cpuinfo")


def in_precision(module: nn.Module, precision: str) -> Layers:
    if precision == "float32":
        return module

    def run(inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return module(inputs).float()

    return run


def has_bfloat16(device: str) -> bool:
    """Whether it has instructions for it. Torch emulates it on any other, slowly."""
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    return any(flag.endswith("bf16") for flag in flags)  # avx512_bf16, amx_bf16, or Arm's bf16
