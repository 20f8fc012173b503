"""Any Gymnasium observation as one array: an image with channels first, or a float vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from longstride.errors import InputError

_SMALLEST_IMAGE = 5
_SMALLEST_GREY_IMAGE = 16  # below this, a table of bytes is more likely a board than a picture


class Encoding(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    convert: Callable[[Any], Any] | None  # None where an observation can be copied as it is


def encoding(space: spaces.Space) -> Encoding:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if image := _image_encoding(space):
            return image
        if len(space.shape) == 1 and not _holds_bytes(space):
            return Encoding(space.shape, "float32", None)
    try:
        size = spaces.flatdim(space)
    except (ValueError, NotImplementedError):
        raise InputError(
            f"The observation space {space} has a part of no fixed size. Wrap the environment "
            "so that it gives arrays, for example with gymnasium.wrappers.FilterObservation."
        ) from None
    scales = np.concatenate(
        [np.full(spaces.flatdim(p), 1 / 255 if _holds_bytes(p) else 1) for p in _parts(space)]
    )
    return Encoding((size,), "float32", lambda value: spaces.flatten(space, value) * scales)


def is_finite(space: spaces.Space) -> bool:
    """Whether observations are made of whole numbers, so that a table can list those it meets."""
    return all(np.dtype(part.dtype).kind in "iub" for part in _parts(space))


def _image_encoding(space: spaces.Box | spaces.MultiBinary) -> Encoding | None:
    shape = space.shape
    dtype = "uint8" if _holds_bytes(space) else "float32"
    if len(shape) == 2 and dtype == "uint8" and min(shape) >= _SMALLEST_GREY_IMAGE:
        return Encoding((1, *shape), dtype, None)
    if len(shape) == 4 and min(shape[1:3]) >= _SMALLEST_IMAGE:  # stacked colour frames
        merged = (shape[0] * shape[3], *shape[1:3])
        return Encoding(merged, dtype, lambda frames: np.moveaxis(frames, 3, 1).reshape(merged))
    if len(shape) != 3:
        return None
    # The channels are on the end that differs from a square picture, or else on the shorter end.
    first, middle, last = shape
    if (first == middle != last) or (middle != last and last < first):
        image = Encoding((last, first, middle), dtype, lambda frame: np.moveaxis(frame, 2, 0))
    else:
        image = Encoding(shape, dtype, None)
    return image if min(image.shape[1:]) >= _SMALLEST_IMAGE else None


def _holds_bytes(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def _parts(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict):
        return [part for each in space.values() for part in _parts(each)]
    if isinstance(space, spaces.Tuple):
        return [part for each in space for part in _parts(each)]
    return [space]
