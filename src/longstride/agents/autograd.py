"""The torch engine, for any network on any device. Autograd finds the weights' gradient."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from longstride.agents import networks
from longstride.agents.architecture import Architecture
from longstride.agents.optimizer import Optimizer
from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, RunConfig

_CPU_INFO = Path("/proc/cpuinfo")


class Tape(NamedTuple):
    outputs: Tensor
    actions: Tensor | None = None  # that a critic took


class TorchNetwork:
    """It follows the `Network` protocol. `more` are modules that its optimiser also trains."""

    def __init__(
        self, config: RunConfig[NetworkSettings], architecture: Architecture, **more: nn.Module
    ) -> None:
        self._device, self._precision = config.device, config.settings.precision
        self._architecture = architecture
        self.body = networks.Body(architecture, config.layout, config.settings)
        self.module = self.body.named(architecture)
        self.module.update(more)
        networks.place(self.module, config.device)
        self.optimizer = Optimizer(self.module, config.settings, architecture.heads[0].name)
        self._acted: list[Tensor] = []

    @torch.no_grad()
    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._outputs(self._features(self.put(inputs))).cpu().numpy()

    def act(self, inputs: np.ndarray) -> np.ndarray:
        if not self._architecture.reuses_acting:
            return self.predict(inputs)
        self._acted.append(self._features(self.put(inputs)))
        # The dense layers are far quicker to differentiate in one batch than step by step.
        with torch.no_grad():
            return self._outputs(self._acted[-1]).cpu().numpy()

    def put(self, inputs: np.ndarray) -> Tensor:
        return tensor(inputs, self._device)

    def forward(self, inputs: Tensor, rows: np.ndarray) -> tuple[np.ndarray, Tape]:
        acted, self._acted = self._acted, []  # a graph serves only once
        if acted:
            outputs = self._outputs(torch.cat(acted)[self.put(rows)])
        else:
            outputs = self._outputs(self._features(inputs.index_select(0, self.put(rows))))
        return outputs.numpy(force=True), Tape(outputs)

    def criticize(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Tape]:
        taken = self.put(actions).requires_grad_()
        outputs = self._outputs(self._features(self.put(inputs)), taken)
        return outputs.numpy(force=True), Tape(outputs, taken)

    def backward(self, tape: Tape, gradients: np.ndarray) -> None:
        self.optimizer.gradient.zero_()
        tape.outputs.backward(self.put(gradients))

    def action_gradients(self, tape: Tape, gradients: np.ndarray) -> np.ndarray:
        assert tape.actions is not None
        [found] = torch.autograd.grad(tape.outputs, tape.actions, self.put(gradients))
        return found.numpy(force=True)

    def optimizer_step(self, rate: float) -> None:
        self.optimizer.step(rate)

    def is_finite(self) -> bool:
        return bool(self.optimizer.square_norm.isfinite())

    def frozen_copy(self) -> "TorchNetwork":
        frozen = copy.copy(self)
        frozen.body = copy.deepcopy(self.body).requires_grad_(False)
        frozen.module = frozen.body.named(self._architecture)
        return frozen

    @torch.no_grad()
    def follow(self, other: "TorchNetwork", share: float) -> None:
        for own, theirs in zip(self.body.parameters(), other.body.parameters(), strict=True):
            own.lerp_(theirs, share)

    def arrays(self) -> Arrays:
        return networks.arrays_of(self.module)

    def optimizer_state(self) -> Arrays:
        return self.optimizer.state()

    def load(self, arrays: Arrays) -> None:
        networks.load_arrays(self.module, arrays)
        self.optimizer.load(arrays)

    def _features(self, inputs: Tensor) -> Tensor:
        return in_precision(self.body.trunk, self._precision)(inputs)

    def _outputs(self, features: Tensor, actions: Tensor | None = None) -> Tensor:
        features = in_precision(self.body.neck, self._precision)(features)
        return self.body.outputs(features if actions is None else torch.cat([features, actions], 1))


def tensor(array: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def in_precision(module: nn.Module, precision: str) -> Callable[[Tensor], Tensor]:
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
