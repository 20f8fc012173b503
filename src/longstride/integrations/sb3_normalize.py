"""Configure Stable-Baselines3's VecNormalize and Monitor, for `sb3:` learners and their scripts.

Only Box observations that aren't images are standardised, and logged returns are the raw ones.
"""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from longstride.envs.raw_rewards import raw_reward_reader
from longstride.integrations.sb3_settings import SB3Settings


def normalizer_arguments(settings: SB3Settings, observations: spaces.Space) -> dict[str, Any]:
    """Return the keyword arguments for VecNormalize, given the settings and observation space.

    Images and discrete parts are left unnormalised, since SB3's policy encodes them itself.
    """
    keys = [key for key, each in by_key(observations).items() if _is_normalizable(each)]
    arguments = {
        "norm_obs": settings.normalize and bool(keys),
        "norm_reward": settings.normalize_reward,
        "gamma": settings.gamma,
    }
    is_dict = isinstance(observations, spaces.Dict)
    return arguments | ({"norm_obs_keys": keys} if is_dict and arguments["norm_obs"] else {})


def has_integers(observations: spaces.Space) -> bool:
    """Tell whether VecNormalize would standardise any Box of integers in this space."""
    return any(map(_is_integer_box, by_key(observations).values()))


def declare_floats(envs: VecNormalize) -> None:
    """Change the integer Boxes that VecNormalize standardises to float Boxes in its space.

    Otherwise SB3's buffers would truncate the standardised values to integers.
    """
    parts = {
        key: spaces.Box(-np.inf, np.inf, each.shape) if _is_integer_box(each) else each
        for key, each in by_key(envs.observation_space).items()
    }
    is_dict = isinstance(envs.observation_space, spaces.Dict)
    envs.observation_space = spaces.Dict(list(parts.items())) if is_dict else parts[""]


def by_key(value: Any) -> dict[str, Any]:
    """Return the parts of a Dict space or observation by key, and any other as `{"": value}`."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {"": value}


def _is_normalizable(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


def _is_integer_box(space: spaces.Space) -> bool:
    return _is_normalizable(space) and np.dtype(space.dtype).kind != "f"


class RawMonitor(Monitor):
    """A Monitor that logs the raw rewards from beneath the user's own reward normaliser.

    `step` still returns the normalised reward, so the learner trains on that.
    """

    def __init__(self, env: gym.Env) -> None:
        self._tally = raw_reward_reader(env)
        # The wrapper deep-copies its argument, which for a bound method would copy all of this.
        super().__init__(gym.wrappers.TransformReward(env, lambda reward: self._raw(reward)))

    def _raw(self, reward: SupportsFloat) -> SupportsFloat:
        """Remember the normalised reward for `step` to return, and give Monitor the raw one."""
        self._reward = reward
        return self._tally.take(float(reward)) if self._tally else reward

    def step(self, action: Any) -> Any:
        observation, _, *rest = super().step(action)
        return observation, self._reward, *rest
