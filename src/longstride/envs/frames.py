"""Stack an environment's latest observations, as the RL Zoo's `frame_stack` does."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs.observations import has_channels_last, holds_bytes
from longstride.errors import InputError


class StackFrames(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that concatenates the last `count` observations, as SB3's VecFrameStack does.

    Images of bytes are joined along their channels, and other arrays along their last axis. The
    newest observation comes last, and zeros stand for the observations before an episode's start.

    Args:
        env: The environment, whose observation space must be a Box.
        count: The number of observations to stack.

    Returns:
        The wrapped environment, whose observations are `count` times as long on that axis.

    >>> StackFrames(gym.make("CartPole-v1"), 3).observation_space.shape
    (12,)
    """

    def __init__(self, env: gym.Env, count: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, count=count)
        gym.Wrapper.__init__(self, env)
        if not isinstance(space := env.observation_space, spaces.Box):
            raise InputError(f"frame_stack needs a Box of observations, and not {space}.")
        is_image = holds_bytes(space) and len(space.shape) == 3
        self._axis = 0 if is_image and not has_channels_last(space.shape) else -1
        self._frames: deque[np.ndarray] = deque(maxlen=count)
        self._blanks = [np.zeros(space.shape, space.dtype)] * count
        low, high = (
            np.concatenate([bound] * count, self._axis)
            for bound in (np.minimum(space.low, 0), np.maximum(space.high, 0))
        )
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def reset(self, **keywords: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**keywords)
        self._frames.extend(self._blanks)
        return self._push(observation), info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        return self._push(observation), *outcome

    def _push(self, observation: Any) -> np.ndarray:
        """Add an observation to the stack, dropping the oldest, and return the joined stack."""
        self._frames.append(np.array(observation, self.observation_space.dtype))
        return np.concatenate(self._frames, self._axis)
