"""Choose and apply the preprocessing of an environment's observations.

There are four possible steps: dropping text, one-hot encoding grids of cell codes, putting images
in a standard form, and rescaling badly scaled vectors. A cell code is a small integer that names
what a cell of a grid holds, such as a wall or a key, and so is a category and not a quantity.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs.actions import layers
from longstride.envs.goals import forbid_hindsight
from longstride.envs.observations import (
    ObservationPart,
    channels_first,
    float_type,
    holds_bytes,
    is_text,
    parts_of,
    picture_shape,
)
from longstride.errors import InputError

_MOST_CODES = 32  # A grid whose cells can take more values than this holds quantities.
_BYTE_CODES = 16  # MiniGrid's codes stay below this value, and its rendered pictures exceed it.
_MINIGRID_CODES = (11, 6, 4)  # the numbers of objects, colours and states
_MOST_CODE_FEATURES = 2**16
_LARGE_BOUND = 32
_NO_BOUND = 1e6  # A bound of this size or more stands for "unbounded".


@dataclass(frozen=True)
class ObservationSteps:
    """The transformations to apply to observations. The default leaves them as they are."""

    without_text: bool = False  # Parts that hold text are dropped.
    # The parts to encode as one-hot, by name, with the number of cell codes in each channel.
    codes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    images: bool = False  # Grey images, float images and images in a Dict are not flattened.
    rescale: bool = False  # Very narrow or wide dimensions of float vectors are mapped to -1..1.


class _Converter(NamedTuple):
    """A function that converts observations, and the space of its results."""

    space: spaces.Space
    convert: Callable[[Any], Any]


class _Converted(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that applies a function to each observation.

    Unlike Gymnasium's TransformObservation, it can be pickled even if the function is a lambda.
    """

    def __init__(self, env: gym.Env, convert: Callable[[Any], Any], space: spaces.Space) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, convert=convert, space=space)
        gym.ObservationWrapper.__init__(self, env)
        self._convert, self.observation_space = convert, space
        forbid_hindsight(self, "its goals are transformed with the rest of its observations")

    def observation(self, observation: Any) -> Any:
        return self._convert(observation)

    def __getstate__(self) -> tuple[dict[str, Any], bytes]:
        state = dict(vars(self))
        return state, cloudpickle.dumps({k: state.pop(k) for k in ("_convert", "_saved_kwargs")})

    def __setstate__(self, state: tuple[dict[str, Any], bytes]) -> None:
        vars(self).update(state[0] | cloudpickle.loads(state[1]))


def observation_steps_for(
    env: gym.Env, samples: Sequence[Any], *, rescale: bool = False
) -> ObservationSteps:
    """Choose the preprocessing that the observations of an environment need.

    `samples` are the environment's first few observations. They tell MiniGrid's cell codes from its
    pixels, since it declares both as bytes. Vectors are rescaled only if `rescale` asks for it.
    """
    parts = list(parts_of(env.observation_space))
    if all(is_text(part.space) for part in parts):
        raise InputError(
            f"The observation space {env.observation_space} holds only text, which the learners "
            "can't read. Turn it into numbers with --wrapper."
        )
    is_minigrid = any(each.__name__ == "MiniGridEnv" for each in type(env.unwrapped).__mro__)
    codes = {part.name: counts for part in parts if (counts := _codes(part, samples, is_minigrid))}
    return ObservationSteps(
        without_text=any(is_text(part.space) for part in parts),
        codes=codes,
        images=any(_is_unusual_image(part) for part in parts if part.name not in codes),
        rescale=rescale and any(dimensions_to_rescale(part.space).any() for part in parts),
    )


def preprocess_observations(env: gym.Env, observation_steps: ObservationSteps) -> gym.Env:
    """Wrap an environment so that `observation_steps` are applied to each observation.

    If text is dropped or cell codes are encoded, and no part is a picture, the parts of a Dict or
    Tuple are joined into one vector.
    """
    if observation_steps == ObservationSteps():
        return env
    parts = list(parts_of(env.observation_space))
    if missing := observation_steps.codes.keys() - {part.name for part in parts}:
        raise InputError(
            f"The observation space {env.observation_space} has no grid of cell codes "
            f"{min(missing)!r}. Give the environment as it was studied, before any wrapper."
        )
    used_parts = [
        part for part in parts if not (observation_steps.without_text and is_text(part.space))
    ]
    converters = [preprocess_part(part, observation_steps) for part in used_parts]
    if not used_parts[0].keys:
        return _Converted(env, converters[0].convert, converters[0].space)
    env = _as_dict(env, used_parts, converters)
    drops_or_encodes = observation_steps.without_text or observation_steps.codes
    return _as_vector(env) if drops_or_encodes and not observation_steps.images else env


def with_plain_spaces(env: gym.Env) -> gym.Env:
    """Wrap an environment so that trainers such as Stable-Baselines3 accept its observation space.

    Those trainers can't take a Tuple, a nested Dict, a Discrete or MultiDiscrete that doesn't start
    at 0, or a MultiDiscrete with several axes. These are flattened, and other spaces are left
    alone.
    """
    parts = list(parts_of(env.observation_space))
    if isinstance(env.observation_space, spaces.Tuple):
        return _flattened(env)
    if not any(len(part.keys) > 1 or _needs_flattening(part.space) for part in parts):
        return env
    if not parts[0].keys:
        return _flattened(env)
    converters = [
        _flat(p.space) if _needs_flattening(p.space) else _unchanged(p.space) for p in parts
    ]
    return _as_dict(env, parts, converters)


def observation_converter(env: gym.Env) -> Callable[[Any], Any]:
    """Return a function that passes a raw observation through all ObservationWrappers of `env`."""
    wrappers = [each for each in reversed(layers(env)) if isinstance(each, gym.ObservationWrapper)]

    def convert(observation: Any) -> Any:
        for wrapper in wrappers:
            observation = wrapper.observation(observation)
        return observation

    return convert


def dimensions_to_rescale(space: spaces.Space) -> np.ndarray:
    """Return a boolean array that is true for each dimension that `--rescale` maps to -1..1.

    These are the dimensions of a float Box whose bounds are less than 2 apart, or between 32 and a
    million in size. Other dimensions are often bounded far beyond their usual values, and shrinking
    them would hide those values. A space that is no float vector or table gives a single False.
    """
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f" or len(space.shape) > 2:
        return np.zeros(1, bool)
    low, high = space.low, space.high
    has_real_bounds = (low < high) & (np.maximum(abs(low), abs(high)) < _NO_BOUND)
    is_badly_scaled = (high / 2 - low / 2 < 1) | (np.maximum(abs(low), abs(high)) > _LARGE_BOUND)
    return has_real_bounds & is_badly_scaled & (picture_shape(space) is None)


def _codes(
    part: ObservationPart, samples: Sequence[Any], is_minigrid: bool
) -> tuple[int, ...] | None:
    """Return the number of codes in each channel, or None if the part is no grid of cell codes."""
    space = part.space
    if not isinstance(space, spaces.Box) or space.low.dtype.kind not in "iu":
        return None
    if len(space.shape) < 2:
        return None
    if holds_bytes(space):  # Bytes are pixels, except in MiniGrid, which declares codes as bytes.
        if not is_minigrid or not 0 < max(np.max(part.of(each)) for each in samples) < _BYTE_CODES:
            return None
        codes = _MINIGRID_CODES if space.shape[-1] == 3 else (_BYTE_CODES,)
    else:
        codes = (int(space.high.max()) - int(space.low.min()) + 1,)
    fits = space.low.size * np.mean(codes) <= _MOST_CODE_FEATURES
    return codes if fits and 2 < codes[0] <= _MOST_CODES else None


def _is_unusual_image(part: ObservationPart) -> bool:
    """Tell whether a part is a picture that needs converting: grey, of floats, or inside a Dict."""
    if picture_shape(part.space) is None:
        return False
    is_float = part.space.dtype is not None and part.space.dtype.kind == "f"
    return bool(part.keys) or is_float or len(part.space.shape or ()) == 2


def preprocess_part(part: ObservationPart, observation_steps: ObservationSteps) -> _Converter:
    """Return the space of one part after preprocessing, and the function that converts its values.

    Unless the part is a picture, the function also accepts a batch of values.
    """
    space = part.space
    if isinstance(space, spaces.Box):
        if part.name in observation_steps.codes:
            return _one_hot(space, observation_steps.codes[part.name])
        if observation_steps.images and picture_shape(space):
            return _picture(space)
        if observation_steps.rescale and dimensions_to_rescale(space).any():
            return _rescaled(space)
    return _unchanged(space)


def _unchanged(space: spaces.Space) -> _Converter:
    return _Converter(space, lambda value: value)


def _flat(space: spaces.Space) -> _Converter:
    return _Converter(spaces.flatten_space(space), lambda value: spaces.flatten(space, value))


def _flattened(env: gym.Env) -> gym.Env:
    space, convert = _flat(env.observation_space)
    return _Converted(env, convert, space)


def _one_hot(space: spaces.Box, codes: Sequence[int]) -> _Converter:
    """Return a converter that encodes a grid as one vector, with a one-hot code for each cell.

    `codes` has the number of codes in each channel. A code that is too large wraps round to the
    first entries, and sets its entry to 2 (or 3, and so on), so that it stays distinct.
    """
    counts = np.broadcast_to(codes, space.shape).ravel()
    starts, size, low = np.cumsum(counts) - counts, int(counts.sum()), int(space.low.min())

    def convert(grid: Any) -> np.ndarray:
        wraps: Any = 0
        indices = np.reshape(grid, (-1, len(counts))).astype(int) - low
        if ((indices < 0) | (indices >= counts)).any():
            wraps, indices = np.divmod(indices, counts)
        features = np.zeros((len(indices), size), np.int8)
        row_starts = np.arange(0, features.size, size)[:, None]
        features.put(row_starts + starts + indices, wraps + 1)
        return features if np.ndim(grid) > len(space.shape) else features[0]

    highest_feature = (int(space.high.max()) - low) // min(codes) + 1
    return _Converter(spaces.Box(0, highest_feature, (size,), np.int8), convert)


def _picture(space: spaces.Box) -> _Converter:
    """Return a converter that moves a picture's channels first.

    Floats that run to 255 are divided by 255. Bytes stay bytes, since the network scales those.
    """
    shape = picture_shape(space)
    if holds_bytes(space):
        return _Converter(spaces.Box(0, 255, shape, np.uint8), channels_first)
    scale = 255 if space.high.max() == 255 else 1

    def convert(image: Any) -> np.ndarray:
        return channels_first(image).astype(np.float32) / scale

    return _Converter(spaces.Box(convert(space.low), convert(space.high)), convert)


def rescaling(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the `middle` and `scale` with which `--rescale` maps x to (x - middle) * scale."""
    changes = dimensions_to_rescale(space)
    low, high = np.where(changes, space.low, -1), np.where(changes, space.high, 1)
    return ((low + high) / 2).astype(space.dtype), (2 / (high - low)).astype(space.dtype)


def _rescaled(space: spaces.Box) -> _Converter:
    """Return a converter that maps the badly scaled dimensions of a Box to -1..1."""
    changes, (middle, scale) = dimensions_to_rescale(space), rescaling(space)
    ends = np.where(changes, -1, space.low), np.where(changes, 1, space.high)
    rescaled = spaces.Box(*ends, dtype=space.low.dtype.type)
    return _Converter(rescaled, lambda vector: (vector - middle) * scale)


def _needs_flattening(space: spaces.Space) -> bool:
    if isinstance(space, spaces.MultiDiscrete):
        return bool(space.start.any()) or len(space.shape) > 1
    return isinstance(space, spaces.Discrete) and space.start != 0


def _as_dict(
    env: gym.Env, parts: Sequence[ObservationPart], converters: Sequence[_Converter]
) -> gym.Env:
    """Wrap an environment so that it observes a flat Dict of these parts, each one converted."""
    # torch's modules can't have a dot in their names.
    named = [(part.name.replace(".", "/"), part, converters[i]) for i, part in enumerate(parts)]
    return _Converted(
        env,
        lambda value: {name: converter.convert(part.of(value)) for name, part, converter in named},
        spaces.Dict([(name, converter.space) for name, _, converter in named]),
    )


def _as_vector(env: gym.Env) -> gym.Env:
    """Wrap an environment so that the parts of its observation are joined into one vector.

    Unlike Gymnasium's FlattenObservation, this scales bytes to 0..1, and uses int8 if all values
    fit.
    """
    parts = list(parts_of(env.observation_space))
    flat = [spaces.flatten_space(part.space) for part in parts]
    if not all(isinstance(each, spaces.Box) for each in flat):
        return env
    boxes: list[Any] = flat
    scales = [1 / 255 if holds_bytes(box) else 1 for box in boxes]
    low = np.concatenate([box.low * scale for box, scale in zip(boxes, scales, strict=True)])
    high = np.concatenate([box.high * scale for box, scale in zip(boxes, scales, strict=True)])
    is_small = low.dtype.kind in "iub" and np.abs([low, high]).max() < 128
    dtype: Any = np.int8 if is_small else np.dtype(float_type(env.observation_space)).type

    def convert(value: Any) -> np.ndarray:
        vectors: list[Any] = [spaces.flatten(part.space, part.of(value)) for part in parts]
        scaled = [vector * scale for vector, scale in zip(vectors, scales, strict=True)]
        return np.concatenate(scaled, dtype=dtype, casting="unsafe")

    with np.errstate(over="ignore"):
        space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
    return _Converted(env, convert, space)
