"""A policy gives a distribution over its own action space for each observation."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from longstride.envs.categoricals import argmax_of_each


class Categorical(NamedTuple):
    """The softmax of logits [n, choices], which are -inf for choices that a mask forbids."""

    logits: np.ndarray

    def mode(self) -> np.ndarray:
        return self.logits.argmax(1)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw from the softmax, as the argmax of the logits plus Gumbel noise."""
        return (self.logits + rng.gumbel(size=self.logits.shape)).argmax(1)


class MultiCategorical(NamedTuple):
    """Independent categoricals of these sizes, whose logits lie side by side in each row."""

    logits: np.ndarray
    sizes: np.ndarray

    def mode(self) -> np.ndarray:
        return argmax_of_each(self.logits, self.sizes)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return argmax_of_each(self.logits + rng.gumbel(size=self.logits.shape), self.sizes)


class Gaussian(NamedTuple):
    """Independent normal distributions [n, dimensions], as they are or squashed into a Box."""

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


class Timed(NamedTuple):
    """A point of a Box and, beside it, the number that stands for its duration."""

    points: Gaussian
    durations: Categorical
    numbers: np.ndarray

    def mode(self) -> np.ndarray:
        return np.column_stack([self.points.mode(), self.numbers[self.durations.mode()]])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([self.points.sample(rng), self.numbers[self.durations.sample(rng)]])


class Deterministic(NamedTuple):
    """One action for each observation, such as the one with the highest Q-value."""

    actions: np.ndarray

    def mode(self) -> np.ndarray:
        return self.actions

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.actions


class Distribution(Protocol):
    def mode(self) -> np.ndarray: ...

    def sample(self, rng: np.random.Generator) -> np.ndarray: ...


class Prediction(NamedTuple):
    distribution: Distribution
    values: np.ndarray | None = None  # of the observations, in the rewards' own unit
    memory: np.ndarray | None = None  # of a recurrent policy, after these observations


class Policy(Protocol):
    is_stochastic: bool = True

    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        """Return the action distribution for each row. `masks` marks the allowed choices."""

    def blank_memory(self, count: int) -> np.ndarray:
        """Return the zeros that each of `count` episodes starts with."""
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
    return preferences if masks is None else np.where(masks, preferences, -np.inf)
