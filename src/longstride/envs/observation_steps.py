"""Transform an environment's observations before any learner sees them."""

import functools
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

_MOST_CODES = 32  # that a space may declare for a cell
_BYTE_CODES = 16  # MiniGrid's codes stay below this, and no picture that it draws does
_MINIGRID_CODES = (11, 6, 4)  # objects, colours and states
_MOST_CODE_FEATURES = 2**16
_LARGE_BOUND = 32
_NO_BOUND = 1e6  # a larger one stands for "unbounded"


@dataclass(frozen=True)
class ObservationSteps:
    """The transformations to apply to observations. The default leaves them as they are."""

    without_text: bool = False
    codes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # each part's, by channel
    images: bool = False  # grey and float images, and those in a Dict, are kept as images
    rescale: bool = False  # very narrow or wide dimensions of float vectors are mapped to -1..1


class _Converter(NamedTuple):
    space: spaces.Space
    convert: Callable[[Any], Any]


class _Converted(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Gymnasium's TransformObservation, which can be pickled though its function has no name."""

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
    env: gym.Env, seen: Sequence[Any], *, rescale: bool = False
) -> ObservationSteps:
    """Choose a treatment. The first observations, `seen`, tell MiniGrid's codes from pixels."""
    parts = list(parts_of(env.observation_space))
    if all(is_text(part.space) for part in parts):
        raise InputError(
            f"The observation space {env.observation_space} holds only text, which the learners "
            "can't read. Turn it into numbers with --wrapper."
        )
    is_minigrid = any(each.__name__ == "MiniGridEnv" for each in type(env.unwrapped).__mro__)
    codes = {part.name: found for part in parts if (found := _codes(part, seen, is_minigrid))}
    return ObservationSteps(
        without_text=any(is_text(part.space) for part in parts),
        codes=codes,
        images=any(_is_unusual_image(part) for part in parts if part.name not in codes),
        rescale=rescale and any(bounded(part.space).any() for part in parts),
    )


def preprocess_observations(env: gym.Env, observation_steps: ObservationSteps) -> gym.Env:
    """Wrap an environment so that its observations get the treatment.

    If text is left out or codes are one-hot, and no part is an image, the parts join in one vector.
    """
    if observation_steps == ObservationSteps():
        return env
    parts = list(parts_of(env.observation_space))
    if missing := observation_steps.codes.keys() - {part.name for part in parts}:
        raise InputError(
            f"The observation space {env.observation_space} has no grid of cell codes "
            f"{min(missing)!r}. Give the environment as it was studied, before any wrapper."
        )
    kept = [part for part in parts if not (observation_steps.without_text and is_text(part.space))]
    pieces = [preprocess_part(part, observation_steps) for part in kept]
    if not kept[0].keys:
        return _Converted(env, pieces[0].convert, pieces[0].space)
    env = _as_dict(env, kept, pieces)
    is_joined = (
        observation_steps.without_text or observation_steps.codes
    ) and not observation_steps.images
    return _as_vector(env) if is_joined else env


def with_plain_spaces(env: gym.Env) -> gym.Env:
    """Flatten what trainers can't take: a Tuple, a Dict in a Dict, or a Discrete with a start."""
    parts = list(parts_of(env.observation_space))
    if isinstance(env.observation_space, spaces.Tuple):
        return _flattened(env)
    if not any(len(part.keys) > 1 or _needs_flattening(part.space) for part in parts):
        return env
    if not parts[0].keys:
        return _flattened(env)
    pieces = [_flat(p.space) if _needs_flattening(p.space) else _same(p.space) for p in parts]
    return _as_dict(env, parts, pieces)


def observation_converter(env: gym.Env) -> Callable[[Any], Any]:
    """Return the function that this environment's wrappers apply to each observation."""
    wrappers = [each for each in reversed(layers(env)) if isinstance(each, gym.ObservationWrapper)]
    return lambda value: functools.reduce(
        lambda seen, each: each.observation(seen), wrappers, value
    )


def bounded(space: spaces.Space) -> np.ndarray:
    """Mark the dimensions that `rescale` changes: the narrow ones, and those with large bounds.

    Others are often bounded far beyond their usual values, and shrinking them would hide those.
    """
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f" or len(space.shape) > 2:
        return np.zeros(1, bool)
    low, high = space.low, space.high
    is_sensible = (low < high) & (np.maximum(abs(low), abs(high)) < _NO_BOUND)
    is_badly_scaled = (high / 2 - low / 2 < 1) | (np.maximum(abs(low), abs(high)) > _LARGE_BOUND)
    return is_sensible & is_badly_scaled & (picture_shape(space) is None)


def _codes(part: ObservationPart, seen: Sequence[Any], is_minigrid: bool) -> tuple[int, ...] | None:
    """Return the number of codes in each channel, or None if the part is no grid of cell codes."""
    space = part.space
    if not isinstance(space, spaces.Box) or space.low.dtype.kind not in "iu":
        return None
    if len(space.shape) < 2:
        return None
    if holds_bytes(space):  # MiniGrid declares its codes as bytes. Others' bytes are what they say.
        if not is_minigrid or not 0 < max(np.max(part.of(each)) for each in seen) < _BYTE_CODES:
            return None
        codes = _MINIGRID_CODES if space.shape[-1] == 3 else (_BYTE_CODES,)
    else:
        codes = (int(space.high.max()) - int(space.low.min()) + 1,)
    fits = space.low.size * np.mean(codes) <= _MOST_CODE_FEATURES
    return codes if fits and 2 < codes[0] <= _MOST_CODES else None


def _is_unusual_image(part: ObservationPart) -> bool:
    if picture_shape(part.space) is None:
        return False
    is_float = part.space.dtype is not None and part.space.dtype.kind == "f"
    return bool(part.keys) or is_float or len(part.space.shape or ()) == 2


def preprocess_part(part: ObservationPart, observation_steps: ObservationSteps) -> _Converter:
    """Return a part's treated space and converter. Except for pictures, it also takes batches."""
    space = part.space
    if isinstance(space, spaces.Box):
        if part.name in observation_steps.codes:
            return _one_hot(space, observation_steps.codes[part.name])
        if observation_steps.images and picture_shape(space):
            return _picture(space)
        if observation_steps.rescale and bounded(space).any():
            return _rescaled(space)
    return _same(space)


def _same(space: spaces.Space) -> _Converter:
    return _Converter(space, lambda value: value)


def _flat(space: spaces.Space) -> _Converter:
    return _Converter(spaces.flatten_space(space), lambda value: spaces.flatten(space, value))


def _flattened(env: gym.Env) -> gym.Env:
    space, convert = _flat(env.observation_space)
    return _Converted(env, convert, space)


def _one_hot(space: spaces.Box, codes: Sequence[int]) -> _Converter:
    """Encode each cell's code as one-hot. A code past the last wraps round, with a higher mark."""
    counts = np.broadcast_to(codes, space.shape).ravel()
    starts, size, low = np.cumsum(counts) - counts, int(counts.sum()), int(space.low.min())

    def convert(grid: Any) -> np.ndarray:
        laps: Any = 0
        places = np.reshape(grid, (-1, len(counts))).astype(int) - low
        if ((places < 0) | (places >= counts)).any():
            laps, places = np.divmod(places, counts)
        features = np.zeros((len(places), size), np.int8)
        features.put(np.arange(0, features.size, size)[:, None] + starts + places, laps + 1)
        return features if np.ndim(grid) > len(space.shape) else features[0]

    highest_mark = (int(space.high.max()) - low) // min(codes) + 1
    return _Converter(spaces.Box(0, highest_mark, (size,), np.int8), convert)


def _picture(space: spaces.Box) -> _Converter:
    """Move a picture's channels first, and scale floats that run to 255 as bytes will be."""
    shape = picture_shape(space)
    if holds_bytes(space):
        return _Converter(spaces.Box(0, 255, shape, np.uint8), channels_first)
    scale = 255 if space.high.max() == 255 else 1

    def convert(image: Any) -> np.ndarray:
        return channels_first(image).astype(np.float32) / scale

    return _Converter(spaces.Box(convert(space.low), convert(space.high)), convert)


def rescaling(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle and the scale with which `rescale` maps x to (x - middle) * scale."""
    changes = bounded(space)
    low, high = np.where(changes, space.low, -1), np.where(changes, space.high, 1)
    return ((low + high) / 2).astype(space.dtype), (2 / (high - low)).astype(space.dtype)


def _rescaled(space: spaces.Box) -> _Converter:
    changes, (middle, scale) = bounded(space), rescaling(space)
    ends = np.where(changes, -1, space.low), np.where(changes, 1, space.high)
    rescaled = spaces.Box(*ends, dtype=space.low.dtype.type)
    return _Converter(rescaled, lambda vector: (vector - middle) * scale)


def _needs_flattening(space: spaces.Space) -> bool:
    if isinstance(space, spaces.MultiDiscrete):
        return bool(space.start.any()) or len(space.shape) > 1
    return isinstance(space, spaces.Discrete) and space.start != 0


def _as_dict(
    env: gym.Env, parts: Sequence[ObservationPart], pieces: Sequence[_Converter]
) -> gym.Env:
    # torch's modules can't have a dot in their names.
    named = [(part.name.replace(".", "/"), part, pieces[i]) for i, part in enumerate(parts)]
    return _Converted(
        env,
        lambda value: {name: piece.convert(part.of(value)) for name, part, piece in named},
        spaces.Dict([(name, piece.space) for name, _, piece in named]),
    )


def _as_vector(env: gym.Env) -> gym.Env:
    """Flatten observations as Gymnasium does, but with bytes scaled to 0..1 and a small dtype."""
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
