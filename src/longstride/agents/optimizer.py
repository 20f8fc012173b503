"""Gradient clipping with Adam or TensorFlow's RMSprop, on all weights as one vector.

With every weight and gradient a view into one tensor, a step is a handful of operations, however
many layers there are. For small networks that is most of the cost of `torch.optim`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from longstride.agents.settings import NetworkSettings

_RMSPROP_DECAY = 0.99


class Optimizer:
    def __init__(self, module: nn.Module, settings: NetworkSettings) -> None:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in parameters]
        self.weights = torch.zeros(sum(sizes), device=parameters[0].device)
        self.gradient = torch.zeros_like(self.weights)
        for parameter, weights, gradient in zip(
            parameters, self.weights.split(sizes), self.gradient.split(sizes), strict=True
        ):
            layout = parameter.shape, parameter.stride()
            parameter.data = weights.as_strided(*layout).copy_(parameter.data)
            parameter.grad = gradient.as_strided(*layout)
        self.gradient_steps = 0  # since it was made
        self._settings = settings
        self._is_adam = settings.optimizer == "adam"
        self._state = {
            "mean": torch.zeros_like(self.weights),
            # TensorFlow's RMSprop starts this at 1, which keeps its first steps small.
            "square": torch.full_like(self.weights, 0.0 if self._is_adam else 1.0),
            "steps": self.weights.new_zeros(()),
        }
        self._square_norm: Any = self.weights.new_zeros(())
        # A call costs NumPy a fraction of what it costs torch.
        self._cpu_gradient = self.gradient.numpy() if self.gradient.is_cpu else None

    def zero_gradient(self) -> None:
        if self._cpu_gradient is None:
            self.gradient.zero_()
        else:
            self._cpu_gradient.fill(0)

    def step(self, progress: float) -> None:
        """Clip the gradient and step down it, at the learning rate for this share of the budget."""
        settings, gradient = self._settings, self.gradient
        rate = settings.learning_rate * (1 - progress if settings.lr_schedule == "linear" else 1)
        self._clip(settings.max_grad_norm)
        self.gradient_steps += 1
        mean, square, steps = self._state.values()
        if self._is_adam:
            adam(
                *([self.weights], [gradient], [mean], [square], [], [steps]),
                fused=True,
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0,
                eps=settings.optimizer_eps,
                amsgrad=False,
                maximize=False,
            )
        else:
            square.mul_(_RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - _RMSPROP_DECAY)
            root = torch.add(square, settings.optimizer_eps, out=mean).sqrt_()  # mean is spare
            self.weights.addcdiv_(gradient, root, value=-rate)

    def _clip(self, limit: float) -> None:
        gradient, on_cpu = self.gradient, self._cpu_gradient
        if on_cpu is None:  # a branch on the norm would wait for the GPU
            self._square_norm = gradient.dot(gradient)
            gradient.mul_((limit / (self._square_norm.sqrt() + 1e-6)).clamp(max=1))
            return
        self._square_norm = on_cpu.dot(on_cpu)
        if (norm := math.sqrt(self._square_norm) + 1e-6) > limit:
            on_cpu *= limit / norm

    def check(self) -> None:
        """Fail once training has diverged. This waits for a GPU, so call it once a rollout."""
        if not math.isfinite(self._square_norm.item()):
            raise FloatingPointError(
                "The loss is NaN or infinite. Look for NaN or huge observations and rewards, "
                "or lower the learning rate."
            )

    def state(self) -> dict[str, np.ndarray]:
        return {f"optimizer.{name}": value.cpu().numpy() for name, value in self._state.items()}

    def load(self, arrays: dict[str, np.ndarray]) -> None:
        for name, value in self._state.items():
            if f"optimizer.{name}" in arrays:
                value.copy_(torch.tensor(arrays[f"optimizer.{name}"]))
