"""Have VecNormalize standardise just the quantities among observations, and log raw returns."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from longstride.envs.raw_rewards import tally_raw_rewards
from longstride.integrations.sb3_settings import SB3Settings


def normalizer_arguments(settings: SB3Settings, observations: spaces.Space) -> dict[str, Any]:
    """Return VecNormalize's arguments. The policy itself encodes images and discrete parts."""
    keys = [key for key, each in _parts(observations).items() if _is_quantity(each)]
    arguments = {
        "norm_obs": settings.normalize and bool(keys),
        "norm_reward": settings.normalize_reward,
        "gamma": settings.gamma,
    }
    is_dict = isinstance(observations, spaces.Dict)
    return arguments | ({"norm_obs_keys": keys} if is_dict and arguments["norm_obs"] else {})


def has_integers(observations: spaces.Space) -> bool:
    return any(map(_is_of_integers, _parts(observations).values()))


def declare_floats(envs: VecNormalize) -> None:
    """Declare standardised integers as floats, or else the buffers would cut them to integers."""
    parts = {
        key: spaces.Box(-np.inf, np.inf, each.shape) if _is_of_integers(each) else each
        for key, each in _parts(envs.observation_space).items()
    }
    is_dict = isinstance(envs.observation_space, spaces.Dict)
    envs.observation_space = spaces.Dict(list(parts.items())) if is_dict else parts[""]


def _parts(observations: spaces.Space) -> dict[str, spaces.Space]:
    return dict(observations) if isinstance(observations, spaces.Dict) else {"": observations}


def _is_quantity(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


def _is_of_integers(space: spaces.Space) -> bool:
    return _is_quantity(space) and np.dtype(space.dtype).kind != "f"


class RawMonitor(Monitor):
    """It logs the rewards beneath the user's own normaliser. The learner still gets that one's."""

    def __init__(self, env: gym.Env) -> None:
        self._tally = tally_raw_rewards(env)
        # The wrapper deep-copies its argument, which for a bound method would copy all of this.
        super().__init__(gym.wrappers.TransformReward(env, lambda reward: self._raw(reward)))

    def _raw(self, reward: SupportsFloat) -> SupportsFloat:
        self._reward = reward
        return self._tally.take(float(reward)) if self._tally else reward

    def step(self, action: Any) -> Any:
        observation, _, *rest = super().step(action)
        return observation, self._reward, *rest
