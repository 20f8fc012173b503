"""Any Gymnasium observation as one array: an image with channels first, or a float vector."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from longstride.envs.batch import Picture
from longstride.envs.parts import (
    SMALLEST_IMAGE,
    SMALLEST_PICTURE,
    channels_first,
    has_channels_last,
    holds_bytes,
    parts_of,
    picture_shape,
)
from longstride.errors import InputError


class Encoding(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    convert: Callable[[Any], Any] | None  # None where an observation can be copied as it is


def encoding(space: spaces.Space) -> Encoding:
    if isinstance(space, spaces.Discrete):
        return Encoding((int(space.n),), "float32", _one_hot(space))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if image := _image_encoding(space):
            return image
        if len(space.shape) == 1 and not holds_bytes(space):
            return Encoding(space.shape, "float32", None)
    try:
        size = spaces.flatdim(space)
    except (ValueError, NotImplementedError):
        raise InputError(
            f"The observation space {space} has a part of no fixed size. Wrap the environment "
            "so that it gives arrays, for example with gymnasium.wrappers.FilterObservation."
        ) from None
    parts = [part.space for part in parts_of(space)]
    scales = np.concatenate(
        [np.full(spaces.flatdim(part), 1 / 255 if holds_bytes(part) else 1) for part in parts]
    )
    return Encoding((size,), "float32", lambda value: spaces.flatten(space, value) * scales)


def pictures_in(space: spaces.Space) -> tuple[Picture, ...]:
    """Where the images of a Dict, which have their channels first, lie in its vector."""
    pictures, start = [], 0
    for part in parts_of(space):
        if part.keys and picture_shape(part.space):
            pictures.append(Picture(start, part.space.shape or ()))
        start += spaces.flatdim(part.space)
    return tuple(pictures)


def is_finite(space: spaces.Space) -> bool:
    """Whether observations are made of whole numbers, so that a table can list those it meets."""
    return all(np.dtype(part.space.dtype).kind in "iub" for part in parts_of(space))


def _one_hot(space: spaces.Discrete) -> Callable[[Any], np.ndarray]:
    start, size = int(space.start), int(space.n)

    def convert(state: Any) -> np.ndarray:
        if not start <= state < start + size:
            raise ValueError(f"The observation {state} is outside its space, {space}.")
        vector = np.zeros(size, np.float32)
        vector[state - start] = 1
        return vector

    return convert


def _image_encoding(space: spaces.Box | spaces.MultiBinary) -> Encoding | None:
    shape = space.shape
    dtype = "uint8" if holds_bytes(space) else "float32"
    if len(shape) == 2 and dtype == "uint8" and min(shape) >= SMALLEST_PICTURE:
        return Encoding((1, *shape), dtype, None)
    if len(shape) not in (3, 4) or not math.prod(shape):
        return None
    is_moved = len(shape) == 4 or has_channels_last(shape)
    shape = channels_first(np.empty(shape, bool)).shape
    image = Encoding(shape, dtype, channels_first if is_moved else None)
    return image if min(shape[1:]) >= SMALLEST_IMAGE else None
