"""The Policy protocol, and the action distributions that policies return.

Every distribution covers a batch of observations. Its `mode` gives the likeliest action for each,
and its `sample` draws one for each.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from longstride.envs.categoricals import argmax_of_each


class Categorical(NamedTuple):
    """A softmax distribution over discrete actions. Logits [n, choices] are -inf where masked."""

    logits: np.ndarray

    def mode(self) -> np.ndarray:
        return self.logits.argmax(1)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw from the softmax, as the argmax of the logits plus Gumbel noise."""
        return (self.logits + rng.gumbel(size=self.logits.shape)).argmax(1)


class MultiCategorical(NamedTuple):
    """Independent categorical distributions of these sizes, with their logits side by side."""

    logits: np.ndarray
    sizes: np.ndarray

    def mode(self) -> np.ndarray:
        return argmax_of_each(self.logits, self.sizes)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return argmax_of_each(self.logits + rng.gumbel(size=self.logits.shape), self.sizes)


class Gaussian(NamedTuple):
    """Independent normal distributions [n, dimensions], optionally squashed into a Box by tanh."""

    mean: np.ndarray
    std: np.ndarray
    squashed_into: spaces.Box | None = None

    def mode(self) -> np.ndarray:
        return self._squashed(self.mean)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self._squashed(rng.normal(self.mean, self.std))

    def _squashed(self, actions: np.ndarray) -> np.ndarray:
        if (box := self.squashed_into) is None:
            return actions
        return box.low.ravel() + (np.tanh(actions) + 1) / 2 * (box.high - box.low).ravel()


class TimedGaussian(NamedTuple):
    """A distribution over a continuous action and the number of steps for which to hold it.

    An action has one more column than the Box has dimensions, which holds the duration's code.
    """

    gaussian: Gaussian
    durations: Categorical
    codes: np.ndarray  # the number from -1 to 1 that stands for each duration

    def mode(self) -> np.ndarray:
        return np.column_stack([self.gaussian.mode(), self.codes[self.durations.mode()]])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([self.gaussian.sample(rng), self.codes[self.durations.sample(rng)]])


class Deterministic(NamedTuple):
    """A distribution with one certain action for each observation, such as the greedy one."""

    actions: np.ndarray

    def mode(self) -> np.ndarray:
        return self.actions

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.actions


class Distribution(Protocol):
    """A distribution over actions, for each of a batch of observations."""

    def mode(self) -> np.ndarray:
        """Return the likeliest action for each observation."""

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw an action for each observation."""


class Prediction(NamedTuple):
    """What a policy returns for a batch of observations."""

    distribution: Distribution
    values: np.ndarray | None = None  # the observations' value estimates, in the rewards' own unit
    memory: np.ndarray | None = None  # a recurrent policy's state after these observations


class Policy(Protocol):
    """A mapping from observations to action distributions, which every learner provides."""

    is_stochastic: bool = True

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        """Return the action distribution for each observation, with any values and new memory.

        `masks` is true for the allowed actions. `memory` is a recurrent policy's state.
        """

    def blank_memory(self, count: int) -> np.ndarray:
        """Return the initial recurrent state of `count` episodes. Most policies have none."""
        return np.zeros((count, 0))


class QPolicy(Policy):
    """A greedy policy, which takes the allowed choice with the highest Q-value."""

    is_stochastic = False

    def __init__(self, q_values: Callable[[np.ndarray], np.ndarray]) -> None:
        self.q_values = q_values

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        table = allowed_only(self.q_values(observations), masks)
        return Prediction(Deterministic(table.argmax(1)), table.max(1))


def allowed_only(preferences: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Return logits or Q-values with -inf in place of each action that the masks forbid."""
    return preferences if masks is None else np.where(masks, preferences, -np.inf)
