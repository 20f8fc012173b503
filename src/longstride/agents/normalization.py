"""Running statistics for observations and rewards, as Stable-Baselines3's VecNormalize has them.

    observation = clip((observation - mean) / sqrt(variance + 1e-8), -10, 10)
    reward      = clip(reward / sqrt(variance of the discounted return + 1e-8), -10, 10)

Only training moves the statistics. Scores come from the raw rewards, which don't pass through here.
"""

import math

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from longstride.agents.settings import NetworkSettings
from longstride.agents.trainer import Arrays, Training
from longstride.macros.execution import Transition

_CLIP, _EPSILON = 10.0, 1e-8


class Normalizer:
    """A normaliser of observations and rewards, each only if the settings ask for it."""

    def __init__(self, training: Training[NetworkSettings]) -> None:
        settings, shape = training.settings, training.env.layout.shape
        self._seen = RunningMeanStd(shape=shape) if settings.normalize else None
        self._returns = RunningMeanStd() if settings.normalize_reward else None
        self._running_returns = np.zeros(settings.n_envs)

    def count_observations(self, observations: np.ndarray) -> None:
        if self._seen is not None:
            self._seen.update(observations.astype(np.float64))

    def count_rewards(self, step: Transition) -> None:
        if self._returns is not None:
            returns = self._running_returns + step.rewards
            self._returns.update(returns)
            self._running_returns = np.where(step.ends, 0, step.discounts * returns)

    def observations(self, raw: np.ndarray) -> np.ndarray:
        if self._seen is None:
            return raw
        standard = (raw - self._seen.mean) / np.sqrt(self._seen.var + _EPSILON)
        return standard.clip(-_CLIP, _CLIP).astype(np.float32)

    def rewards(self, raw: np.ndarray) -> np.ndarray:
        return raw if self._returns is None else (raw / self._reward_unit()).clip(-_CLIP, _CLIP)

    def transition(self, step: Transition) -> Transition:
        if self._seen is None and self._returns is None:
            return step
        following = self.observations(step.next_observations)
        return step._replace(rewards=self.rewards(step.rewards), next_observations=following)

    def raw_values(self, values: np.ndarray) -> np.ndarray:
        """Convert learnt values to the raw rewards' unit, in which explorers compare the two."""
        return values if self._returns is None else values * self._reward_unit()

    def state(self) -> Arrays:
        return {
            f"{name}.{key}": np.array(value)
            for name, moments in self._moments().items()
            for key, value in vars(moments).items()
        }

    def load(self, arrays: Arrays) -> None:
        for name, moments in self._moments().items():
            vars(moments).update({key: arrays[f"{name}.{key}"].copy() for key in vars(moments)})

    def _reward_unit(self) -> float:
        assert self._returns is not None
        return math.sqrt(self._returns.var + _EPSILON)

    def _moments(self) -> dict[str, RunningMeanStd]:
        both = {"normalizer.seen": self._seen, "normalizer.returns": self._returns}
        return {name: moments for name, moments in both.items() if moments is not None}
