"""Action repeat for an action space that is kept as it is."""

from typing import Any

import gymnasium as gym


class RepeatActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Hold each action for `repeat` steps, or until the episode ends.

    Unlike Gymnasium's `RepeatAction`, it gives the steps taken as `info["env_steps"]`.
    """

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.repeat = repeat

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, steps = 0.0, 0
        while steps < self.repeat:
            observation, reward, terminated, truncated, info = self.env.step(action.copy())
            total += float(reward)
            steps += 1
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info | {"env_steps": steps}
