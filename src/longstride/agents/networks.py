"""The torch modules that networks are built from.

A network on images has a convolutional trunk, then one dense layer called the neck, and then its
heads. The trunk and the neck together are the torso. Networks take observations as the environment
gives them, so pixels may arrive as bytes.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from longstride.agents.architecture import Architecture
from longstride.agents.settings import NetworkSettings
from longstride.envs.batch import Layout


class Floats(nn.Module):
    """A layer that converts images to float32, and scales bytes to [0, 1]. Vectors pass unchanged.

    Converting inside the network lets images travel to a GPU as bytes.
    """

    def forward(self, observations: Tensor) -> Tensor:
        if observations.dim() < 4:
            return observations
        # On a CPU, convolutions run about 1.5 times as fast with the channels last in memory.
        images = observations.to(torch.float32, memory_format=torch.channels_last)
        return images.div_(255) if observations.dtype == torch.uint8 else images


class NatureEntry(nn.Conv2d):
    """The first layer of the Nature DQN network: `Floats`, then an 8 x 8 convolution with stride 4.

    On bytes it runs as an equivalent 2 x 2 convolution over blocks of 4 x 4 pixels. Each row of a
    block is moved as one 32-bit word, which rearranges an image into channels-last order three
    times as fast as moving single bytes.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 32, 8, 4)

    def forward(self, input: Tensor) -> Tensor:
        n, channels, height, width = input.shape
        if input.dtype != torch.uint8 or height % 4 or width % 4:
            return super().forward(Floats().forward(input))
        words = input.contiguous().view(torch.int32).view(n, channels, height // 4, 4, width // 4)
        blocks = words.permute(0, 2, 4, 1, 3).flatten(3).contiguous().view(torch.uint8)
        weight = self.weight.unflatten(3, (2, 4)).unflatten(2, (2, 4)).permute(0, 2, 4, 1, 3, 5)
        weight = (weight.flatten(3) / 255).permute(0, 3, 1, 2)
        return nn.functional.conv2d(blocks.permute(0, 3, 1, 2).float(), weight, self.bias)


def mlp(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """Build linear layers of these sizes, with the activation between them."""
    layers = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def convolutions(name: str, channels: int) -> nn.Sequential:
    """Build the convolutional layers of the network "nature", "pathak" or "small", and flatten."""
    layers: list[nn.Module]
    if name == "nature":  # Mnih et al. 2015
        stages = [NatureEntry(channels), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
        layers = [layer for stage in stages for layer in (stage, nn.ReLU(inplace=True))]
    elif name == "pathak":  # Pathak et al. 2017
        stages = [nn.Conv2d(inputs, 32, 3, 2, 1) for inputs in (channels, 32, 32, 32)]
        layers = [Floats(), *(layer for stage in stages for layer in (stage, nn.ELU(inplace=True)))]
    else:  # for boards of a few cells a side
        layers = [Floats(), nn.Conv2d(channels, 16, 3), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten())


class Pictures(nn.Module):
    """A trunk for Dict observations that hold images, and that arrive flattened into one vector.

    Each image goes through its own convolutions, and all other numbers through one dense layer. The
    resulting features are concatenated.
    """

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__()
        self._pictures = layout.pictures
        self.trunks = nn.ModuleList(convolutions(name, each.shape[0]) for each in layout.pictures)
        is_other = np.ones(layout.shape[0], bool)
        for picture in layout.pictures:
            is_other[picture.start : picture.stop] = False
        self._other_columns = torch.from_numpy(np.flatnonzero(is_other))
        # Without a layer to widen them, a few numbers would be lost among the images' features.
        if layout.n_beside_pictures:
            self.rest = nn.Sequential(nn.Linear(layout.n_beside_pictures, 128), nn.ReLU())

    def forward(self, observations: Tensor) -> Tensor:
        features = [
            trunk(observations[:, each.start : each.stop].unflatten(1, each.shape))
            for each, trunk in zip(self._pictures, self.trunks, strict=True)
        ]
        if len(self._other_columns):
            features.append(self.rest(observations[:, self._other_columns]))
        return torch.cat(features, dim=1)


def image_trunk(name: str, layout: Layout) -> nn.Sequential:
    """Build the named convolutional trunk, for one image or for a Dict that holds images."""
    if layout.pictures:
        return nn.Sequential(Pictures(name, layout))
    return convolutions(name, layout.shape[0])


def n_outputs(module: nn.Module, layout: Layout) -> int:
    """Return how many features a module gives for one observation, by running it on zeros."""
    with torch.no_grad():
        dtype = torch.uint8 if layout.dtype == "uint8" else torch.float32
        return module(torch.zeros((2, *layout.shape), dtype=dtype)).shape[1]


def torso(
    layout: Layout, settings: NetworkSettings
) -> tuple[nn.Module, nn.Module, tuple[int, ...]]:
    """Build the layers that all heads share, and return the trunk, the neck and the heads' sizes.

    The sizes are the width of a head's input, followed by the widths of its hidden layers. An MLP
    has no shared weights, and a user's own network is a trunk without a neck.
    """
    trunk: nn.Module
    if settings.network == "mlp":
        trunk = nn.Sequential(Floats(), nn.Flatten()) if layout.is_image else nn.Identity()
        return trunk, nn.Identity(), (math.prod(layout.shape), *settings.net_arch)
    if callable(settings.network):
        trunk = nn.Sequential(Floats(), settings.network(layout.shape), nn.Flatten())
        return trunk, nn.Identity(), (n_outputs(trunk.eval(), layout),)
    trunk = image_trunk(settings.network, layout)
    width = {"nature": 512, "pathak": 256, "small": 128}[settings.network]
    neck = nn.Sequential(nn.Linear(n_outputs(trunk, layout), width), nn.ReLU(inplace=True))
    return trunk, neck, (width,)


def orthogonal(module: nn.Module, gains: dict[nn.Module, float]) -> None:
    """Initialise weights orthogonally, with a gain of sqrt(2) unless `gains` has the layer."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
            nn.init.zeros_(layer.bias)


class Body(nn.Module):
    """The torch module that an `Architecture` describes: a trunk, a neck, and then the heads."""

    def __init__(
        self, architecture: Architecture, layout: Layout, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.trunk, self.neck, sizes = torso(layout, settings)
        if architecture.n_actions_in:  # A critic needs hidden layers to mix actions with features.
            sizes = (sizes[0] + architecture.n_actions_in, *settings.net_arch)
        activation = nn.Tanh if architecture.activation == "tanh" else nn.ReLU
        heads = [mlp([*sizes, head.n_outputs], activation) for head in architecture.heads]
        self.heads = nn.ModuleList(heads)
        self._has_log_stds = architecture.n_log_stds > 0
        if self._has_log_stds:
            heads[0].log_std = nn.Parameter(torch.zeros(architecture.n_log_stds))
        last_layers = {
            layers[-1]: head for layers, head in zip(heads, architecture.heads, strict=True)
        }
        if architecture.is_orthogonal:  # A user's own network keeps the weights that it came with.
            gains = {layer: head.last_gain for layer, head in last_layers.items()}
            orthogonal(self.heads if callable(settings.network) else self, gains)
        for layer, head in last_layers.items():
            biases = layer.get_parameter("bias").data
            biases[: len(head.first_biases)] = torch.tensor(head.first_biases)

    def outputs(self, features: Tensor) -> Tensor:
        """Return all the heads' outputs side by side, and then any log(std), from neck features."""
        outputs = [head(features) for head in self.heads]
        if self._has_log_stds:
            outputs.append(self.heads[0].get_parameter("log_std").expand(len(features), -1))
        return torch.cat(outputs, dim=1)

    def named(self, architecture: Architecture) -> nn.ModuleDict:
        """Return a module with the same layers, under the names that saved weights have."""
        names = [*architecture.torso_names, *(head.name for head in architecture.heads)]
        root = nn.ModuleDict()
        for name, layers in zip(names, [self.trunk, self.neck, *self.heads], strict=True):
            group, _, leaf = name.rpartition(".")
            if group and group not in root:
                root[group] = nn.ModuleDict()
            root.get_submodule(group).add_module(leaf, layers)
        return root


def place(module: nn.Module, device: str) -> None:
    """Move a module to the device, and lay its convolutions' weights out with the channels last."""
    module.to(device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of a module's `state_dict`, as NumPy arrays."""
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    """Load a module's weights from NumPy arrays, and ignore any arrays that it has no use for."""
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})
