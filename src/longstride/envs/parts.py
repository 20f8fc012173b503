"""The parts of an observation space, and which of them are images or text."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

SMALLEST_IMAGE = 5
SMALLEST_PICTURE = 16  # below this, a table is more likely a board than a picture
_PIXEL_RANGES = [(0, 1), (-1, 1), (0, 255)]


class Part(NamedTuple):
    keys: tuple[Any, ...]  # through Dicts and Tuples; none for the whole observation
    space: spaces.Space

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    def of(self, observation: Any) -> Any:
        for key in self.keys:
            observation = observation[key]
        return observation


def parts_of(space: spaces.Space, keys: tuple[Any, ...] = ()) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, each in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(each, (*keys, key))
    else:
        yield Part(keys, space)


def is_text(space: spaces.Space) -> bool:
    """Gymnasium's Text, and spaces of strings such as MiniGrid's missions."""
    return space.dtype is not None and space.dtype.kind in "US"


def holds_bytes(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """The channels are on the end that differs from a square picture, or else the shorter end."""
    first, middle, last = shape
    return (first == middle != last) or (middle != last and last < first)


def picture_shape(space: spaces.Space) -> tuple[int, ...] | None:
    """The channels, height and width of a picture: grey or coloured, of bytes or of floats."""
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) == 2:
        # A table of floats may as well be a window of features, which has no pixel's range.
        has_pixel_range = (space.low.min(), space.high.max()) in _PIXEL_RANGES
        is_large_square = shape[0] == shape[1] >= 2 * SMALLEST_PICTURE
        if not (has_pixel_range or is_large_square):
            return None
        shape = (1, *shape)
    elif len(shape) == 3:
        shape = (shape[2], *shape[:2]) if has_channels_last(shape) else shape
    elif len(shape) == 4:  # stacked colour frames
        shape = (shape[0] * shape[3], *shape[1:3])
    return shape if len(shape) == 3 and min(shape[1:]) >= SMALLEST_PICTURE else None


def channels_first(image: Any) -> np.ndarray:
    image = np.asarray(image)
    if image.ndim == 2:
        return image[None]
    if image.ndim == 4:
        return np.moveaxis(image, 3, 1).reshape(-1, *image.shape[1:3])
    return np.moveaxis(image, 2, 0) if has_channels_last(image.shape) else image
