"""Record the raw returns of an environment that an outside trainer steps."""

import copy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from longstride.envs.emulator_env import LIFE_LOST_ONLY
from longstride.envs.raw_rewards import tally_raw_rewards
from longstride.macros.execution import Episode

EPISODE = "longstride_episode"  # the key of `info` that holds a whole game's end


class RecordReturns(gym.Wrapper):
    """A wrapper below the macros that records whole games' raw returns, and then clips rewards."""

    def __init__(self, env: gym.Env, member: int, clips: bool) -> None:
        super().__init__(env)
        self._member, self._clips = member, clips
        self._return, self._tally = 0.0, tally_raw_rewards(env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not np.isfinite(reward := float(reward)):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        self._return += self._tally.take(reward) if self._tally else reward
        if (terminated or truncated) and not info.get(LIFE_LOST_ONLY):
            info = info | {EPISODE: Episode(self._member, self._return, terminated)}
            self._return = 0.0
        if terminated or truncated:  # SB3 keeps this one across a reset, which may write into it
            observation = copy.deepcopy(observation)
        return observation, np.sign(reward) if self._clips else reward, terminated, truncated, info
