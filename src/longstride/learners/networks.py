"""The networks. Each takes observations as the environment gives them, bytes included."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from longstride.envs.batch import Layout
from longstride.learners.settings import NetworkSettings


class Floats(nn.Module):
    """Observations as floats. Bytes are scaled to [0, 1] here, so they reach a GPU as bytes."""

    def forward(self, observations: Tensor) -> Tensor:
        if observations.dim() < 4:
            return observations
        # Convolutions run about half as fast again on a CPU with the channels last in memory.
        images = observations.to(torch.float32, memory_format=torch.channels_last)
        return images.div_(255) if observations.dtype == torch.uint8 else images


def mlp(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """Linear layers, with the activation between them."""
    layers = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def convolutions(name: str, channels: int) -> nn.Sequential:
    layers: list[nn.Module]
    if name == "nature":  # Mnih et al. 2015
        shapes = [(channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]
        layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ReLU(inplace=True))]
    elif name == "pathak":  # Pathak et al. 2017
        inputs = [channels, 32, 32, 32]
        layers = [layer for n in inputs for layer in (nn.Conv2d(n, 32, 3, 2, 1), nn.ELU())]
    else:  # for boards of a few cells a side
        layers = [nn.Conv2d(channels, 16, 3), nn.ReLU(inplace=True)]
    return nn.Sequential(Floats(), *layers, nn.Flatten())


def n_outputs(module: nn.Module, layout: Layout) -> int:
    with torch.no_grad():
        return module(torch.from_numpy(np.zeros((2, *layout.shape), layout.dtype))).shape[1]


def torso(layout: Layout, settings: NetworkSettings) -> tuple[nn.Module, tuple[int, ...]]:
    """The layers that all heads share, and the sizes of each head up to its output."""
    shared: nn.Module
    if settings.network == "mlp":
        shared = nn.Sequential(Floats(), nn.Flatten()) if layout.is_image else nn.Identity()
        return shared, (math.prod(layout.shape), *settings.net_arch)
    if callable(settings.network):
        shared = nn.Sequential(Floats(), settings.network(layout.shape), nn.Flatten())
        return shared, (n_outputs(shared.eval(), layout),)
    shared = convolutions(settings.network, layout.shape[0])
    width = {"nature": 512, "pathak": 256, "small": 128}[settings.network]
    shared.extend([nn.Linear(n_outputs(shared, layout), width), nn.ReLU(inplace=True)])
    return shared, (width,)


class ActorCritic(nn.Module):
    def __init__(self, layout: Layout, n_choices: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.shared, sizes = torso(layout, settings)
        self.policy = mlp([*sizes, n_choices], nn.Tanh)
        self.value = mlp([*sizes, 1], nn.Tanh)
        ours = [self.policy, self.value] if callable(settings.network) else [self]
        gains = {self.policy[-1]: 0.01, self.value[-1]: 1.0}
        for layer in (layer for part in ours for layer in part.modules()):
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                nn.init.zeros_(layer.bias)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [n, choices] and values [n]."""
        features = self.shared(observations)
        return self.policy(features), self.value(features).squeeze(1)


def place(module: nn.Module, device: str) -> None:
    module.to(device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)


def tensor(array: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})
