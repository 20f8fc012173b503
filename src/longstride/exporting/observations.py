"""Add the preprocessing of raw observations to the ONNX graph.

The nodes do what `envs/observation_steps.py` does in Python. The result is one flat row of features
for each observation, in which an image has its channels first. A "part" is one array of a Dict or
Tuple observation, or the whole of any other observation.
"""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from longstride.agents.normalization import CLIP, EPSILON
from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs.observation_steps import dimensions_to_rescale, preprocess_part, rescaling
from longstride.envs.observations import (
    ObservationPart,
    has_channels_last,
    holds_bytes,
    is_text,
    parts_of,
    picture_shape,
)
from longstride.errors import InputError
from longstride.exporting.graph import Graph, port_of

_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
# The graph uses these names itself, so a Dict's key of the same name gets a prefix.
_RESERVED = ("state", "next_state", "action")


def observed_parts(space: spaces.Space) -> dict[str, ObservationPart]:
    """Map the name of each observation input of the graph to the part of `space` that it holds.

    Parts that are text get no input.

    >>> bit = spaces.Discrete(2)
    >>> list(observed_parts(spaces.Dict(goal=bit, state=bit))), list(observed_parts(bit))
    (['goal', 'observation.state'], ['observation'])
    """
    named = {}
    for part in parts_of(space):
        if is_text(part.space):
            continue
        if not isinstance(part.space, _ARRAYS):
            raise InputError(f"The observation {part.space} is no array, so ONNX can't take it.")
        if isinstance(space, spaces.Dict) and part.name not in _RESERVED:
            named[part.name] = part
        else:
            named[f"observation.{part.name}" if part.keys else "observation"] = part
    return named


def preprocessed(graph: Graph, space: spaces.Space, config: RunConfig) -> str:
    """Add a graph input for each part of the observation, and return the concatenated features."""
    features = []
    for name, part in observed_parts(space).items():
        x = graph.input(port_of(name, part.space))
        features.append(graph.cast(_features(graph, x, part, config), float_type(config)))
    return graph.join(features)


def float_type(config: RunConfig) -> str:
    """Return the dtype of the observation's features before normalisation: float32 or float64."""
    return "float64" if config.layout.dtype == "float64" else "float32"


def normalized(graph: Graph, x: str, weights: Arrays) -> str:
    """Add nodes that standardise and clip the features `x` by the mean and variance of training.

    If `weights` has no such statistics, the features are only cast. The result is float32.
    """
    if "normalizer.seen.mean" not in weights:
        return graph.cast(x, np.float32)
    mean, variance = (weights[f"normalizer.seen.{each}"].ravel() for each in ("mean", "variance"))
    x = graph.add("Sub", graph.cast(x, np.float64), mean)
    x = graph.cast(graph.add("Mul", x, 1 / np.sqrt(variance + EPSILON)), np.float32)
    return graph.add("Clip", x, np.float32(-CLIP), np.float32(CLIP))


def _features(graph: Graph, x: str, part: ObservationPart, config: RunConfig) -> str:
    """Add nodes that encode one part of the observation as flat features, as training did.

    Discrete values and cell codes become one-hot, images get their channels first, and bounded
    numbers are rescaled if training rescaled them.
    """
    space, observation_steps = part.space, config.env.preprocessing.observations
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return graph.one_hot(_zero_based_indices(graph, x, space.start), sizes)
    if isinstance(space, spaces.Box):
        if part.name in observation_steps.codes:
            return _cell_codes(graph, x, space, observation_steps.codes[part.name])
        if observation_steps.images and picture_shape(space):
            x = _channels_first(graph, x, space.shape)
            if not holds_bytes(space) and space.high.max() == 255:
                x = graph.add("Div", graph.cast(x, np.float32), np.float32(255))
        elif observation_steps.rescale and dimensions_to_rescale(space).any():
            middle, scale = rescaling(space)
            x = graph.add("Mul", graph.add("Sub", x, middle), scale)
    if config.env.layout.is_image:
        x = _channels_first(graph, x, preprocess_part(part, observation_steps).space.shape or ())
    # The normaliser takes a plain image's bytes as they are. All other bytes are scaled to 0..1.
    if holds_bytes(space) and not (config.layout.dtype == "uint8" and config.settings.normalize):
        x = graph.add("Mul", graph.cast(x, np.float64), 1 / 255)
    return graph.reshape(x, [math.prod(space.shape or ())])


def _zero_based_indices(graph: Graph, x: str, lowest: np.ndarray | np.integer) -> str:
    """Flatten each row of integers, and subtract `lowest` so that the values count from 0."""
    indices = graph.cast(graph.add("Flatten", x), np.int64)
    return graph.add("Sub", indices, np.ravel(lowest).astype(np.int64))


def _cell_codes(graph: Graph, x: str, space: spaces.Box, codes: Sequence[int]) -> str:
    """Add nodes that one-hot encode a grid whose cells hold integer codes, such as object types.

    `codes` gives the number n of codes that a cell can hold. A cell with the zero-based code c gets
    the value 1 + c // n at position c % n, so a code beyond the expected range stays distinct.
    """
    counts = np.broadcast_to(codes, space.shape).ravel()
    indices = _zero_based_indices(graph, x, space.low.min())
    positions = graph.add("Mod", indices, counts)
    wraps = graph.add("Div", graph.add("Sub", indices, positions), counts)
    values = graph.cast(graph.add("Add", wraps, 1), np.float32)
    zeros = graph.add("Mul", graph.columns(values, 0, 1), np.zeros(counts.sum(), np.float32))
    columns = graph.add("Add", positions, counts.cumsum() - counts)
    return graph.add("ScatterElements", zeros, columns, values, axis=1)


def _channels_first(graph: Graph, x: str, shape: tuple[int, ...]) -> str:
    """Reshape each row to an image of `shape`, and move any trailing channels before its height."""
    x = graph.reshape(x, shape)
    if len(shape) == 4:  # stacked colour frames
        return graph.add("Transpose", x, perm=[0, 1, 4, 2, 3])
    if len(shape) == 3 and has_channels_last(shape):
        return graph.add("Transpose", x, perm=[0, 3, 1, 2])
    return x
