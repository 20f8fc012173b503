"""The torch engine, which runs any network on any device, and gets gradients from autograd."""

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
    """The tensors of a forward pass that a later backward pass starts from."""

    outputs: Tensor
    actions: Tensor | None = None  # the actions that were a critic's inputs


class TorchNetwork:
    """A torch network with its optimiser. The `Network` protocol describes the methods.

    `extra_modules`, such as a curiosity module, are trained by the same optimiser and saved with
    the network, under their keywords.
    """

    def __init__(
        self,
        config: RunConfig[NetworkSettings],
        architecture: Architecture,
        **extra_modules: nn.Module,
    ) -> None:
        self._device, self._precision = config.device, config.settings.precision
        self._architecture = architecture
        self.body = networks.Body(architecture, config.layout, config.settings)
        self.module = self.body.named(architecture)
        self.module.update(extra_modules)
        networks.place(self.module, config.device)
        self.optimizer = Optimizer(self.module, config.settings, architecture.heads[0].name)
        self._rollout_features: list[Tensor] = []  # the trunk's outputs in `act`, with their graphs

    @torch.no_grad()
    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._outputs(self._features(self.to_device(inputs))).cpu().numpy()

    def act(self, inputs: np.ndarray) -> np.ndarray:
        if not self._architecture.reuses_acting:
            return self.predict(inputs)
        self._rollout_features.append(self._features(self.to_device(inputs)))
        # The dense layers are far quicker to differentiate in one batch than step by step.
        with torch.no_grad():
            return self._outputs(self._rollout_features[-1]).cpu().numpy()

    def to_device(self, inputs: np.ndarray) -> Tensor:
        return tensor(inputs, self._device)

    def forward(self, inputs: Tensor, rows: np.ndarray) -> tuple[np.ndarray, Tape]:
        # Autograd can go back through a graph only once.
        features, self._rollout_features = self._rollout_features, []
        if features:
            outputs = self._outputs(torch.cat(features)[self.to_device(rows)])
        else:
            outputs = self._outputs(self._features(inputs.index_select(0, self.to_device(rows))))
        return outputs.numpy(force=True), Tape(outputs)

    def forward_critic(self, inputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Tape]:
        action_tensor = self.to_device(actions).requires_grad_()
        outputs = self._outputs(self._features(self.to_device(inputs)), action_tensor)
        return outputs.numpy(force=True), Tape(outputs, action_tensor)

    def backward(self, tape: Tape, gradients: np.ndarray) -> None:
        self.optimizer.gradient.zero_()
        tape.outputs.backward(self.to_device(gradients))

    def action_gradients(self, tape: Tape, gradients: np.ndarray) -> np.ndarray:
        assert tape.actions is not None
        [action_gradients] = torch.autograd.grad(
            tape.outputs, tape.actions, self.to_device(gradients)
        )
        return action_gradients.numpy(force=True)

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
    def soft_update(self, other: "TorchNetwork", tau: float) -> None:
        for parameter, source in zip(self.body.parameters(), other.body.parameters(), strict=True):
            parameter.lerp_(source, tau)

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
    """Return a NumPy array as a tensor on the device, without waiting for the transfer."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def in_precision(module: nn.Module, precision: str) -> Callable[[Tensor], Tensor]:
    """Return a function that runs the module in "float32" or "bfloat16", and returns float32."""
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
