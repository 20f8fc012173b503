"""A policy that acts at random, which a trained agent must beat to be of any use."""

import numpy as np

from longstride.agents.policy import Deterministic, Policy, Prediction, allowed_only
from longstride.agents.trainer import RunConfig
from longstride.envs.categoricals import argmax_of_each
from longstride.macros.execution import MultiStrides
from longstride.seeds import generator


class RandomPolicy(Policy):
    """A policy that acts at random, even when it is asked for its likeliest action."""

    def __init__(self, config: RunConfig) -> None:
        self._config, self._rng = config, generator(config.seed, "untrained")

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        """Draw a random action for each observation, among the allowed choices or from the Box."""
        strides = self._config.strides
        if (box := strides.box) is not None:
            box.seed(int(self._rng.integers(2**31)))
            return Prediction(Deterministic(np.array([box.sample().ravel() for _ in observations])))
        draws = allowed_only(self._rng.random((len(observations), self._config.n_choices)), masks)
        if isinstance(strides, MultiStrides):
            return Prediction(Deterministic(argmax_of_each(draws, strides.sizes)))
        return Prediction(Deterministic(draws.argmax(1)))
