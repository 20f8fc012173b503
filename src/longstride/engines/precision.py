"""Mixed precision: layers compute in bfloat16, while weights, heads and losses stay float32."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Layers = Callable[[Tensor], Tensor]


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
    return torch.backends.mkldnn.is_available() and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )
