"""Durations: with each action, the agent picks how many primitive steps it lasts.

Among Discrete actions each pair is one more choice, which plays a hold. A Box gets one more
dimension, from -1 to 1, and a MultiDiscrete or MultiBinary space one more categorical. All start
from a prior in which a duration d has the weight 1 / d, so that each takes an equal share of the
steps.
"""

import numpy as np
from gymnasium import spaces

from longstride.macros.parsing import Macro


def durations_up_to(longest: int) -> tuple[int, ...]:
    """Return the powers of two below `longest`, and itself.

    >>> durations_up_to(1), durations_up_to(8), durations_up_to(12)
    ((1,), (1, 2, 4, 8), (1, 2, 4, 8, 12))
    """
    return (*(2**power for power in range((longest - 1).bit_length())), longest)


def holds_for(n_actions: int, longest: int) -> tuple[Macro, ...]:
    """Return the choices that follow the one-step actions: each action for 2 steps, and so on."""
    lengths = durations_up_to(longest)[1:]
    return tuple((action,) * length for length in lengths for action in range(n_actions))


class TimedBox:
    """A Box of actions, flattened, with a last dimension whose stretches stand for durations."""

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
        return self._durations[self._edges.searchsorted(actions[..., -1])]
