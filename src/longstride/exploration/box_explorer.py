"""The explorer for continuous actions."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longstride.envs.box_scale import BoxScale
from longstride.exploration.explorer import Explorer
from longstride.exploration.settings import ExplorerSettings

_MOST_CORNERS = 1024  # A Box with more corners than this gets a random sample of them.
_MOST_CORNERS_FOR_NOVELTY = 32  # The novelty seeker learns a value for each.


class BoxExplorer(Explorer):
    """An explorer for a Box of continuous actions.

    The mode `uniform` draws each explore action from the whole Box. The modes `hold` and `novelty`
    choose among the Box's corners, since full force in one direction carries a body furthest. Where
    actions have a further column for their duration, that column stays as the policy chose it.
    """

    def __init__(
        self, settings: ExplorerSettings, n_envs: int, scale: BoxScale, rng: np.random.Generator
    ) -> None:
        most = _MOST_CORNERS_FOR_NOVELTY if settings.mode == "novelty" else _MOST_CORNERS
        n_dimensions = len(scale.centre)
        if 2**n_dimensions <= most:
            self._corners = np.array([*itertools.product((-1.0, 1.0), repeat=n_dimensions)])
        else:
            self._corners = rng.choice((-1.0, 1.0), (most, n_dimensions))
        self._scale = scale
        super().__init__(settings, n_envs, len(self._corners), rng)

    def select(
        self,
        greedy_actions: ArrayLike,
        values: ArrayLike | None = None,
        *,
        masks: Any = None,
        observations: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        actions, (centre, radius, _) = np.array(greedy_actions, float), self._scale
        continuous = actions[:, : len(centre)]
        nearest = np.zeros(len(actions), np.int64)
        # The novelty seeker learns from exploit steps too, as if they took the nearest corner.
        if self._seeker:
            nearest = (np.sign(continuous - centre) @ self._corners.T).argmax(1)
        corners, exploring = super().select(nearest, values, observations=observations)
        if count := np.count_nonzero(exploring):
            if self.settings.mode == "uniform":
                unscaled = self._rng.uniform(-1, 1, (count, len(centre)))
            else:
                unscaled = self._corners[corners[exploring]]
            continuous[exploring] = centre + radius * unscaled
        return actions, exploring
