"""Gradient clipping with Adam or TensorFlow's RMSprop, for the torch engine.

With every weight and gradient a view into one tensor, a step is a handful of operations, however
many layers there are.
"""

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from longstride.agents.settings import ADAM_BETAS, RMSPROP_DECAY, NetworkSettings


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
        self._settings = settings
        self._is_adam = settings.optimizer == "adam"
        self._state = {
            "mean": torch.zeros_like(self.weights),
            # TensorFlow's RMSprop starts this at 1, which keeps its first steps small.
            "square": torch.full_like(self.weights, 0.0 if self._is_adam else 1.0),
            "steps": self.weights.new_zeros(()),
        }
        self.square_norm = self.weights.new_zeros(())  # of the last gradient

    def step(self, rate: float) -> None:
        settings, gradient = self._settings, self.gradient
        self.square_norm = gradient.dot(gradient)
        clip = (settings.max_grad_norm / (self.square_norm.sqrt() + 1e-6)).clamp(max=1)
        if not clip.is_cpu or clip < 1:  # A branch on the norm would wait for a GPU.
            gradient.mul_(clip)
        mean, square, steps = self._state.values()
        if self._is_adam:
            adam(
                *([self.weights], [gradient], [mean], [square], [], [steps]),
                fused=True,
                lr=rate,
                beta1=ADAM_BETAS[0],
                beta2=ADAM_BETAS[1],
                weight_decay=0,
                eps=settings.optimizer_eps,
                amsgrad=False,
                maximize=False,
            )
        else:
            square.mul_(RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
            root = torch.add(square, settings.optimizer_eps, out=mean).sqrt_()  # mean is spare
            self.weights.addcdiv_(gradient, root, value=-rate)

    def state(self) -> dict[str, np.ndarray]:
        return {f"optimizer.{name}": value.cpu().numpy() for name, value in self._state.items()}

    def load(self, arrays: dict[str, np.ndarray]) -> None:
        for name, value in self._state.items():
            if f"optimizer.{name}" in arrays:
                value.copy_(torch.tensor(arrays[f"optimizer.{name}"]))
