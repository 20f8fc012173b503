"""Map a policy's continuous outputs, which run from -1 to 1, to the bounds of a Box of actions."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

NO_BOUND = 1e30  # The largest float32 often stands for infinity.


class BoxScale(NamedTuple):
    """The affine map from a policy's output to an action: `action = centre + radius * output`.

    Each array has an entry for each dimension of the flattened Box.
    """

    centre: np.ndarray
    radius: np.ndarray
    is_bounded: np.ndarray  # true where a dimension has both a lower and an upper bound


def scale_of(box: spaces.Box) -> BoxScale:
    """Return the centre and the half-width (radius) of each dimension of a Box.

    A dimension that lacks a bound has a radius of 1.

    >>> scale_of(spaces.Box(np.float32([0, 5, -np.inf]), np.float32([8, np.inf, np.inf])))[:2]
    (array([4., 6., 0.]), array([4., 1., 1.]))
    """
    low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
    has_low, has_high = low > -NO_BOUND, high < NO_BOUND
    is_bounded = has_low & has_high
    low, high = np.where(has_low, low, -np.inf), np.where(has_high, high, np.inf)
    centre, radius = np.zeros(len(low)), np.ones(len(low))
    centre[is_bounded] = (low[is_bounded] + high[is_bounded]) / 2
    radius[is_bounded] = (high[is_bounded] - low[is_bounded]) / 2
    # With only one bound, the centre is as near to 0 as it can be while staying 1 inside the bound.
    centre[~is_bounded] = np.clip(0, low + 1, high - 1)[~is_bounded]
    return BoxScale(centre, radius, is_bounded)
