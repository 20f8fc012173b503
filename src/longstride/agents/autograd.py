"""The engine for any network on any device: torch runs it, and autograd differentiates the loss."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longstride.agents.engine import Loss

Layers = Callable[[Tensor], Tensor]

_CPU_INFO = Path("/proc/cpuinfo")


def tensor(array: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class AutogradEngine:
    """An engine that runs a network in torch and differentiates it with autograd.

    With `keeps_acting_graph`, `forward_rollout` reuses the trunk's work in `act`.
    """

    def __init__(
        self,
        trunk: Layers,
        neck: Layers,
        heads: Sequence[nn.Module],
        device: str,
        keeps_acting_graph: bool,
    ) -> None:
        self._trunk, self._neck, self._heads, self._device = trunk, neck, heads, device
        self._keeps_acting_graph = keeps_acting_graph
        self._acted: list[tuple[Tensor, ...]] = []
        self._rollout_outputs: list[Tensor] = []

    def put(self, array: np.ndarray) -> Tensor:
        return tensor(array, self._device)

    def get(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def predict(self, observations: Tensor) -> list[Tensor]:
        with torch.no_grad():
            return self.forward(observations)

    def forward(self, observations: Tensor) -> list[Tensor]:
        return self._outputs(self._trunk(observations))

    def backward(self, loss: Loss, outputs: list[Tensor], *arguments: Any) -> None:
        loss.function(*outputs, *arguments).backward()

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.get(self.predict(self.put(observations))[1])[:, 0]

    def act(self, observations: np.ndarray) -> np.ndarray:
        with torch.set_grad_enabled(self._keeps_acting_graph):
            features = self._trunk(self.put(observations))
        with torch.no_grad():
            logits, values = self._outputs(features)
        self._acted.append((features,) if self._keeps_acting_graph else (logits, values))
        return self.get(logits)

    def end_rollout(
        self, observations: list[np.ndarray], last: np.ndarray
    ) -> tuple[Tensor, np.ndarray]:
        acted = [torch.cat(steps) for steps in zip(*self._acted, strict=True)]
        self._acted = []
        if self._keeps_acting_graph:
            # The dense layers are far quicker to differentiate in one batch than step by step.
            acted = self._rollout_outputs = self._outputs(*acted)
        logits, values = map(Tensor.detach, acted)
        return logits, np.concatenate([self.get(values)[:, 0], self.values(last)])

    def forward_rollout(self, observations: list[np.ndarray]) -> list[Tensor]:
        kept, self._rollout_outputs = self._rollout_outputs, []  # a graph serves only once
        return kept or self.forward(self.put(np.concatenate(observations)))

    def _outputs(self, features: Tensor) -> list[Tensor]:
        features = self._neck(features)
        return [head(features) for head in self._heads]


def in_precision(module: nn.Module, precision: str) -> Layers:
    if precision == "float32":
        return module

    def run(inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return module(inputs).float()

    return run


def has_bfloat16(device: str) -> bool:
    """Tell whether the device has bfloat16 instructions. Without them torch emulates it, slowly."""
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    return any(flag.endswith("bf16") for flag in flags)  # avx512_bf16, amx_bf16, or Arm's bf16
