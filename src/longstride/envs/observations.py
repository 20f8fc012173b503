"""Inspect an observation space, and encode its observations as the arrays that networks take.

A part is a leaf of a Dict or Tuple space, or the whole space if it is neither. An image is an array
that can go to a convolutional network, which needs at least 5 pixels a side. A picture is an image
of at least 16 pixels a side. Smaller images are usually boards or grids of cells.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from longstride.envs.batch import Picture
from longstride.errors import InputError

SMALLEST_IMAGE = 5  # pixels a side
SMALLEST_PICTURE = 16  # pixels a side. A smaller array is more likely to be a board.
_LARGEST_EXACT = 2**24  # Past this, float32 skips whole numbers.
_PIXEL_RANGES = [(0, 1), (-1, 1), (0, 255)]


class ObservationPart(NamedTuple):
    """One leaf of a nested observation space, with the keys that lead to it."""

    keys: tuple[Any, ...]  # the path through Dicts and Tuples, which is empty if there are none
    space: spaces.Space

    @property
    def name(self) -> str:
        """Return the keys joined by dots, such as `camera.left`."""
        return ".".join(map(str, self.keys))

    def of(self, observation: Any) -> Any:
        """Return this part's value within a whole observation."""
        for key in self.keys:
            observation = observation[key]
        return observation


def parts_of(space: spaces.Space, keys: tuple[Any, ...] = ()) -> Iterator[ObservationPart]:
    """Yield the leaves of a nested Dict or Tuple space in order, or else the space as one part."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(subspace, (*keys, key))
    else:
        yield ObservationPart(keys, space)


def is_text(space: spaces.Space) -> bool:
    """Tell whether a space holds strings, as Gymnasium's Text and MiniGrid's missions do."""
    return space.dtype is not None and space.dtype.kind in "US"


def holds_bytes(space: spaces.Space) -> bool:
    """Tell whether a space is a Box of uint8 whose values go up to 255, as pixels do."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def holds_booleans(space: spaces.Space) -> bool:
    """Tell whether a space declares that each of its numbers is 0 or 1."""
    is_boolean_box = isinstance(space, spaces.Box) and space.dtype == bool
    return is_boolean_box or isinstance(space, spaces.MultiBinary)


def needs_standardizing(space: spaces.Space) -> bool:
    """Tell whether a space holds numbers of unknown scale, which should be standardised.

    That is true of any Box, except one of booleans or of bytes. Bytes are divided by 255 as pixels
    are. But a grid of bytes that is too small to be a picture may hold small codes, which that
    division would leave all near 0, so such a grid is standardised too.
    """
    if not isinstance(space, spaces.Box) or holds_booleans(space):
        return False
    return not holds_bytes(space) or (len(space.shape) > 1 and picture_shape(space) is None)


def float_type(space: spaces.Space) -> str:
    """Return "float64" if float32 would round the values of a space, and otherwise "float32".

    A Dict with images stays in float32, since float64 would double the memory of its pixels.
    """
    boxes = [part.space for part in parts_of(space) if isinstance(part.space, spaces.Box)]
    return "float64" if any(map(_needs_float64, boxes)) and not pictures_in(space) else "float32"


def _needs_float64(box: spaces.Box) -> bool:
    if box.low.dtype.kind == "f":
        return box.low.dtype.itemsize > 4
    return bool((np.abs(np.array([box.low, box.high], float)) > _LARGEST_EXACT).any())


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Guess whether an image with this three-dimensional shape has its channels on the last axis.

    If two neighbouring axes are equally long, they are the height and the width. Otherwise the
    channels are on whichever of the first and last axes is shorter.
    """
    first, middle, last = shape
    return (first == middle != last) or (middle != last and last < first)


def picture_shape(space: spaces.Space) -> tuple[int, ...] | None:
    """Return the (channels, height, width) of a space that holds a picture, or else None.

    A picture has at least 16 pixels a side. It may be grey, coloured or a stack of frames, and may
    hold bytes or floats.
    """
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) == 2:
        # A two-dimensional array may also be a window of feature vectors. It counts as a grey
        # picture only if it has the bounds of pixels, or is a large square.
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
    """Return a grey image, colour image or stack of colour frames as [channels, height, width]."""
    image = np.asarray(image)
    if image.ndim == 2:
        return image[None]
    if image.ndim == 4:
        return np.moveaxis(image, 3, 1).reshape(-1, *image.shape[1:3])
    return np.moveaxis(image, 2, 0) if has_channels_last(image.shape) else image


class Encoding(NamedTuple):
    """The shape and dtype of the array that a learner sees, and the function that produces it."""

    shape: tuple[int, ...]
    dtype: str
    convert: Callable[[Any], Any] | None  # None where an observation can be copied as it is


def encoding(space: spaces.Space) -> Encoding:
    """Return how the observations of a space are turned into the arrays that a learner sees.

    A Discrete observation becomes a one-hot vector, and an image gets its channels first. Anything
    else is flattened to a vector, in which bytes are divided by 255.
    """
    if isinstance(space, spaces.Discrete):
        return Encoding((int(space.n),), "float32", _one_hot(space))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if image := _image_encoding(space):
            return image
        if len(space.shape) == 1 and not holds_bytes(space):
            return Encoding(space.shape, float_type(space), None)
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
    return Encoding((size,), float_type(space), lambda value: spaces.flatten(space, value) * scales)


def pictures_in(space: spaces.Space) -> tuple[Picture, ...]:
    """Return the position and shape of each picture in the flattened vector of a Dict or Tuple.

    The pictures must already have their channels first.
    """
    pictures, start = [], 0
    for part in parts_of(space):
        if part.keys and picture_shape(part.space):
            pictures.append(Picture(start, part.space.shape or ()))
        start += spaces.flatdim(part.space)
    return tuple(pictures)


def is_finite(space: spaces.Space) -> bool:
    """Tell whether all observations are integers or booleans, which a tabular learner needs."""
    return all(np.dtype(part.space.dtype).kind in "iub" for part in parts_of(space))


def _one_hot(space: spaces.Discrete) -> Callable[[Any], np.ndarray]:
    """Return a function that encodes a member of a Discrete space as a one-hot vector."""
    start, size = int(space.start), int(space.n)

    def convert(state: Any) -> np.ndarray:
        if not start <= state < start + size:
            raise ValueError(f"The observation {state} is outside its space, {space}.")
        vector = np.zeros(size, np.float32)
        vector[state - start] = 1
        return vector

    return convert


def _image_encoding(space: spaces.Box | spaces.MultiBinary) -> Encoding | None:
    """Return the channels-first encoding of a space that holds an image, or else None."""
    shape = space.shape
    dtype = "uint8" if holds_bytes(space) else "float32"
    if len(shape) == 2 and dtype == "uint8" and min(shape) >= SMALLEST_PICTURE:
        return Encoding((1, *shape), dtype, None)
    if len(shape) not in (3, 4) or not math.prod(shape):
        return None
    needs_transposing = len(shape) == 4 or has_channels_last(shape)
    shape = channels_first(np.empty(shape, bool)).shape
    image = Encoding(shape, dtype, channels_first if needs_transposing else None)
    return image if min(shape[1:]) >= SMALLEST_IMAGE else None
