"""A policy that acts at random, which a trained agent must beat to be of any use."""

from typing import NamedTuple

import numpy as np

from longstride.agents.policy import Categorical, MultiCategorical, Policy, Prediction, allowed_only
from longstride.agents.trainer import RunConfig
from longstride.envs.box_scale import scale_of
from longstride.macros.execution import MultiStrides


class Uniform(NamedTuple):
    """A uniform distribution over a Box, for each of `n_rows` observations."""

    centre: np.ndarray
    radius: np.ndarray
    n_rows: int

    def mode(self) -> np.ndarray:
        return np.tile(self.centre, (self.n_rows, 1))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.centre + self.radius * rng.uniform(-1, 1, (self.n_rows, len(self.centre)))


class RandomPolicy(Policy):
    """A policy under which all of a config's allowed actions are equally likely."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        config, count = self._config, len(observations)
        if (box := config.strides.box) is not None:
            centre, radius, _ = scale_of(box)
            return Prediction(Uniform(centre, radius, count))
        logits = allowed_only(np.zeros((count, config.n_choices)), masks)
        if isinstance(config.strides, MultiStrides):
            return Prediction(MultiCategorical(logits, config.categorical_sizes))
        return Prediction(Categorical(logits))
