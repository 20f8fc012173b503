"""Extend an action space with durations, so that the agent also picks how long each action lasts.

A Discrete space gets one more action for each pair of an action and a duration. That action plays a
hold, which is a macro that repeats one action. A Box gets one more dimension, from -1 to 1, and a
MultiDiscrete or MultiBinary space gets one more categorical. In all cases the agent starts from a
prior in which a duration d has the weight 1 / d, so that each duration takes an equal share of the
primitive steps.
"""

import numpy as np
from gymnasium import spaces

from longstride.macros.parsing import Macro


def durations_up_to(longest: int) -> tuple[int, ...]:
    """Return the durations to pick from: `longest`, and the powers of two below it.

    >>> durations_up_to(1), durations_up_to(8), durations_up_to(12)
    ((1,), (1, 2, 4, 8), (1, 2, 4, 8, 12))
    """
    return (*(2**power for power in range((longest - 1).bit_length())), longest)


def holds_for(n_actions: int, longest: int) -> tuple[Macro, ...]:
    """Return the macros that repeat one action, for every action and every duration above 1.

    They are ordered by duration: each action for 2 steps, then each for 4, and so on up to
    `longest`.
    """
    lengths = durations_up_to(longest)[1:]
    return tuple((action,) * length for length in lengths for action in range(n_actions))


class TimedBox:
    """A flattened Box of actions with one more dimension, which encodes how long an action is held.

    The last dimension runs from -1 to 1, and is divided into one interval for each duration d, with
    a width proportional to 1 / d. `space` is the extended Box, and `centres` has the intervals'
    midpoints.
    """

    def __init__(self, box: spaces.Box, longest: int) -> None:
        self._durations = np.array(durations_up_to(longest))
        widths = 2 / self._durations / (1 / self._durations).sum()
        self._edges = widths.cumsum()[:-1] - 1
        self.centres = widths.cumsum() - 1 - widths / 2
        low, high = (
            np.append(bound, end).astype(box.dtype) for bound, end in ((box.low, -1), (box.high, 1))
        )
        self.space = spaces.Box(low, high, dtype=low.dtype.type)

    def durations(self, actions: np.ndarray) -> np.ndarray:
        """Return the duration that the last number of each action encodes."""
        return self._durations[self._edges.searchsorted(actions[..., -1])]
