"""Keep an agent's earlier observations and actions in the ONNX state, as `envs/history.py` does.

An agent with the setting `history` above 1 sees its "past", which is its last few observations and
actions, followed by the newest observation.

The state is float32. So a float64 number is kept as three float32 numbers that sum to it exactly,
since rounding would wipe out a reading that varies little around a large offset.
"""

import math

import numpy as np

from longstride.agents.trainer import RunConfig
from longstride.envs.box_scale import scale_of
from longstride.exporting.graph import Graph
from longstride.exporting.observations import float_type

_TERMS = {"float32": 1, "float64": 3}  # how many float32 numbers store one number of each type


def past_width(config: RunConfig) -> int:
    """Return how many columns of the state hold earlier observations and actions."""
    return _past_size(config) * _TERMS[float_type(config)]


def stacked(graph: Graph, past: str, features: str, config: RunConfig) -> str:
    """Return the network's input: the history in `past`, followed by the newest `features`."""
    if (dtype := float_type(config)) == "float64":
        terms = graph.reshape(graph.cast(past, dtype), [_TERMS[dtype], _past_size(config)])
        past = graph.add("ReduceSum", terms, [1], keepdims=0)
    return graph.join([past, features])


def next_past(graph: Graph, stack: str, primitive: str, config: RunConfig) -> str:
    """Return the history to store in the next state, as float32 columns.

    It is `stack`, the result of `stacked`, without its oldest step and with the action `primitive`
    appended.
    """
    dtype, step_size = float_type(config), _past_size(config) // (config.settings.history - 1)
    recent = graph.columns(stack, step_size, math.prod(config.layout.shape))
    remainder = graph.join([recent, graph.cast(_action_features(graph, primitive, config), dtype)])
    terms = [graph.cast(remainder, np.float32)]
    while len(terms) < _TERMS[dtype]:
        remainder = graph.add("Sub", remainder, graph.cast(terms[-1], dtype))
        terms.append(graph.cast(remainder, np.float32))
    return graph.join(terms)


def _past_size(config: RunConfig) -> int:
    """Return how many of the network's input features come from earlier steps."""
    return math.prod(config.layout.shape) - math.prod(config.env.layout.shape)


def _action_features(graph: Graph, primitive: str, config: RunConfig) -> str:
    """Encode an action as one-hot vectors or, in a Box, as numbers from -1 to 1."""
    layout = config.env.layout
    if layout.box is not None:
        centre, radius, _ = scale_of(layout.box)
        features = graph.add("Sub", primitive, np.float32(centre))
        features = graph.add("Div", features, np.float32(np.where(radius > 0, radius, 1)))
        width = len(centre)
    else:
        sizes = layout.categoricals.sizes if layout.categoricals else np.array([layout.n_actions])
        features, width = graph.one_hot(primitive, sizes), int(sizes.sum())
    if layout.is_image:  # Each number fills a channel.
        channels = graph.add("Expand", graph.reshape(features, [width, 1, 1]), layout.shape[1:])
        return graph.add("Flatten", channels)
    return features
