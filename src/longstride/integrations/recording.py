"""Record episode returns in an environment that Stable-Baselines3 or a user's trainer steps."""

import copy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from longstride.envs.emulator_env import LIFE_LOST_ONLY
from longstride.envs.raw_rewards import raw_reward_reader
from longstride.macros.execution import Episode

EPISODE = "longstride_episode"  # the key of `info` that holds the `Episode` which just ended


class RecordReturns(gym.Wrapper):
    """A wrapper that puts each finished episode's raw return in `info`, and can clip rewards.

    The raw return is the sum of rewards before any clipping or normalisation. On Atari it covers
    the whole game, and not one life. The wrapper goes beneath the macros, so that each primitive
    step's reward is clipped to its sign. `member` is the environment's index among the run's
    environments.
    """

    def __init__(self, env: gym.Env, member: int, clip_rewards: bool) -> None:
        super().__init__(env)
        self._member, self._clip_rewards = member, clip_rewards
        self._return, self._tally = 0.0, raw_reward_reader(env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not np.isfinite(reward := float(reward)):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        self._return += self._tally.take(reward) if self._tally else reward
        if (terminated or truncated) and not info.get(LIFE_LOST_ONLY):
            info = info | {EPISODE: Episode(self._member, self._return, terminated)}
            self._return = 0.0
        if terminated or truncated:
            # SB3 keeps the final observation across a reset, which may overwrite its array.
            observation = copy.deepcopy(observation)
        return (
            observation,
            np.sign(reward) if self._clip_rewards else reward,
            terminated,
            truncated,
            info,
        )
