"""Add the policy network to the ONNX graph, from the weights that a trial saved."""

import numpy as np

from longstride.agents.architecture import Architecture
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.batch import Layout
from longstride.exporting.graph import Graph

# For each network of `agents/networks.py`: its activation, its padding, and the stride of each
# convolution by the number under which that layer's weights are stored.
_CONVOLUTIONS = {
    "nature": ("Relu", 0, {0: 4, 2: 2, 4: 1}),
    "pathak": ("Elu", 1, {1: 2, 3: 2, 5: 2, 7: 2}),
    "small": ("Relu", 0, {1: 1}),
}


def policy_outputs(
    graph: Graph, x: str, config: RunConfig, architecture: Architecture, weights: Arrays
) -> str:
    """Add the policy network's layers on the features `x`, and return its output tensor.

    The outputs are logits, Q-values or a Gaussian's parameters. Only the network's first head is
    added, since actions depend on no other, such as a critic.
    """
    network, layout = config.settings.network, config.layout
    trunk, neck = architecture.torso_names
    if network != "mlp":
        if layout.pictures:
            x = _dict_features(graph, x, layout, network, weights, f"{trunk}.0")
        else:
            x = _convolutions(graph, graph.reshape(x, layout.shape), network, weights, trunk)
        x = graph.add("Relu", _linear(graph, x, weights, f"{neck}.0"))
    head = architecture.heads[0].name
    n_hidden = len(config.settings.net_arch) if network == "mlp" else 0
    for depth in range(n_hidden):
        x = _linear(graph, x, weights, f"{head}.{2 * depth}")
        x = graph.add("Tanh" if architecture.activation == "tanh" else "Relu", x)
    return _linear(graph, x, weights, f"{head}.{2 * n_hidden}")


def _linear(graph: Graph, x: str, weights: Arrays, layer: str) -> str:
    """Add the fully connected layer whose weight and bias are stored under the name `layer`."""
    return graph.add("Gemm", x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], transB=1)


def _convolutions(graph: Graph, x: str, network: str, weights: Arrays, trunk: str) -> str:
    """Add the convolutional layers of a built-in network, and return their flattened output.

    `trunk` is the prefix of those layers' names in `weights`.
    """
    activation, padding, strides = _CONVOLUTIONS[network]
    for number, stride in strides.items():
        kernel, bias = weights[f"{trunk}.{number}.weight"], weights[f"{trunk}.{number}.bias"]
        x = graph.add("Conv", x, kernel, bias, strides=[stride] * 2, pads=[padding] * 4)
        x = graph.add(activation, x)
    return graph.add("Flatten", x)


def _dict_features(
    graph: Graph, x: str, layout: Layout, network: str, weights: Arrays, trunk: str
) -> str:
    """Add the layers for a Dict observation with images, and return their concatenated features.

    Each image goes through its own convolutions, and all other inputs through one dense layer.
    """
    features, is_not_image = [], np.ones(layout.shape[0], bool)
    for i, picture in enumerate(layout.pictures):
        image = graph.reshape(graph.columns(x, picture.start, picture.stop), picture.shape)
        features.append(_convolutions(graph, image, network, weights, f"{trunk}.trunks.{i}"))
        is_not_image[picture.start : picture.stop] = False
    if is_not_image.any():
        rest = graph.add("Gather", x, np.flatnonzero(is_not_image), axis=1)
        features.append(graph.add("Relu", _linear(graph, rest, weights, f"{trunk}.rest.0")))
    return graph.join(features)
