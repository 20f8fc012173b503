"""Gradient clipping with Adam or TensorFlow's RMSprop, for the torch engine.

With every weight and gradient a view into one tensor, a step is a handful of operations, however
many layers there are.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from longstride.agents.settings import ADAM_BETAS, RMSPROP_DECAY, NetworkSettings


class Optimizer:
    """Adam or RMSprop with gradient clipping, over one flat vector of a torch module's weights.

    `name` goes into the key of the saved step count, to tell it from other optimisers' counts.
    """

    def __init__(self, module: nn.Module, settings: NetworkSettings, name: str) -> None:
        self._name = name
        self._parameters = {k: v for k, v in module.named_parameters() if v.requires_grad}
        parameters = list(self._parameters.values())
        size = sum(parameter.numel() for parameter in parameters)
        self.weights = torch.zeros(size, device=parameters[0].device)
        self.gradient = torch.zeros_like(self.weights)
        for parameter, weights, gradient in zip(
            parameters, self._parts(self.weights), self._parts(self.gradient), strict=True
        ):
            parameter.data, parameter.grad = weights.copy_(parameter.data), gradient
        self._settings = settings
        self._is_adam = settings.optimizer == "adam"
        self._state = {
            "mean": torch.zeros_like(self.weights),
            # TensorFlow's RMSprop starts this at 1, which keeps its first steps small.
            "square": torch.full_like(self.weights, 0.0 if self._is_adam else 1.0),
            "steps": self.weights.new_zeros(()),
        }
        self.square_norm = self.weights.new_zeros(())  # the last gradient's squared norm

    def step(self, rate: float) -> None:
        """Clip the gradient's norm, and update the weights at the learning rate `rate`."""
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
            # RMSprop has no use for the mean, so its memory serves as scratch space.
            root = torch.add(square, settings.optimizer_eps, out=mean).sqrt_()
            self.weights.addcdiv_(gradient, root, value=-rate)

    def state(self) -> dict[str, np.ndarray]:
        """Return a copy of the moving averages and the step count, by name."""
        return {name: view.cpu().numpy().copy() for name, view in self._views()}

    def load(self, arrays: dict[str, np.ndarray]) -> None:
        """Load whichever parts of the optimiser's state `arrays` has."""
        for name, view in self._views():
            if name in arrays:
                view.copy_(torch.tensor(arrays[name]))

    def _views(self) -> Iterator[tuple[str, Tensor]]:
        for average in ("mean", "square"):
            parts = self._parts(self._state[average])
            for name, part in zip(self._parameters, parts, strict=True):
                yield f"optimizer.{average}.{name}", part
        yield f"optimizer.steps.{self._name}", self._state["steps"]

    def _parts(self, vector: Tensor) -> list[Tensor]:
        """Split a vector into views that have the shapes and strides of the parameters."""
        parameters = self._parameters.values()
        parts = vector.split([each.numel() for each in parameters])
        return [
            part.as_strided(each.shape, each.stride())
            for part, each in zip(parts, parameters, strict=True)
        ]
