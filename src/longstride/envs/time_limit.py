"""Choose the time limit of an environment that has none that can be seen.

Without one, an agent that never fails would finish no episode, and have no score. But the episodes
may yet have an end of their own, so the limit gives way wherever one shows.
"""

from typing import Any

import gymnasium as gym

_FEWEST_EPISODES = 64  # that fit in a run
_LONGEST = 10_000  # limit, unless a longer episode was seen
_USUAL_LOOK = 25_000  # random steps


def training_limit(run_steps: int, longest_episode: int) -> int:
    """Return the limit that training starts with, given the longest episode of random play."""
    return max(min(max(run_steps // _FEWEST_EPISODES, 100), _LONGEST), 2 * longest_episode)


def evaluation_limit(run_steps: int, longest_episode: int) -> int:
    """Return the limit of evaluation. A good agent may go on for much longer than random play."""
    return max(min(max(run_steps // 4, 1000), _LONGEST), 2 * longest_episode)


def steps_to_find_an_end(run_steps: int) -> int:
    """Return the random steps after which an episode that has not ended counts as endless."""
    return min(run_steps, max(run_steps // 4, _USUAL_LOOK))


class DoublingLimit(gym.Wrapper):
    """A time limit that doubles whenever it cuts an episode, so that training gets to their end."""

    def __init__(self, env: gym.Env, limit: int) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, 0

    def reset(self, **keywords: Any) -> Any:
        self._steps = 0
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if self._steps >= self._limit and not (terminated or truncated):
            truncated, self._limit = True, 2 * self._limit
        return observation, reward, terminated, truncated, info
