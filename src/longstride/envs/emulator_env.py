"""Present one Atari or Doom emulator as a Gymnasium environment."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from longstride.envs.batch import LIFE_LOST, TERMINATED, TRUNCATED, Batch
from longstride.envs.environment import Environment

LIFE_LOST_ONLY = "life_lost_only"
_ONLY_MEMBER = np.array([0])


class EmulatorEnv(gym.Env):
    """One Atari or Doom emulator as a Gymnasium environment.

    Where a lost life ends the learner's episode, the step returns `terminated` with
    `info["life_lost_only"]` true, and the next reset without a seed continues the same game.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, env: Environment, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(env.layout.n_actions)
        self.observation_space = gym.spaces.Box(0, 255, env.layout.shape, np.uint8)
        self._env = env
        self._batch: Batch | None = None
        self._flags = 0

    def get_action_meanings(self) -> list[str]:
        return list(self._env.layout.action_names)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if self._batch is None or seed is not None:
            self.close()
            seeds = [int(self.np_random.integers(2**31))]
            self._batch = self._env.open(seeds, render=self.render_mode is not None)
        elif self._flags != LIFE_LOST:
            self._batch.reset(_ONLY_MEMBER)
        self._flags = 0
        return self._batch.observe()[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        assert self._batch is not None, "Call reset first."
        rewards, flags = self._batch.step(_ONLY_MEMBER, np.array([action]))
        self._flags = int(flags[0])
        terminated = bool(self._flags & (TERMINATED | LIFE_LOST))
        truncated = bool(self._flags & TRUNCATED)
        info = {LIFE_LOST_ONLY: self._flags == LIFE_LOST}
        return self._batch.observe()[0], float(rewards[0]), terminated, truncated, info

    def render(self) -> Any:
        return self._batch.render() if self._batch and self.render_mode else None

    def close(self) -> None:
        if self._batch is not None:
            self._batch.close()
            self._batch = None
