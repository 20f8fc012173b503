"""Choose a time limit for an environment that declares none and shows none in its first steps.

Without a limit, an agent that never fails would finish no episode, and so have no score. But the
episodes may still end by themselves later, so the limit is raised wherever such an end is seen.
Throughout, `run_steps` is the length of a training run in primitive steps.
"""

from typing import Any

import gymnasium as gym

_FEWEST_EPISODES = 64  # The training limit aims to fit this many episodes in a run.
_LONGEST_LIMIT = 10_000  # A limit is longer than this only if a long episode was seen.
_USUAL_SEARCH_STEPS = 25_000  # the number of random steps spent in search of an episode's end


def training_limit(run_steps: int, longest_episode: int) -> int:
    """Return the time limit with which training starts.

    The limit is 1/64 of the run, clipped to between 100 and 10,000 steps, but at least twice the
    longest episode of random play.
    """
    return max(min(max(run_steps // _FEWEST_EPISODES, 100), _LONGEST_LIMIT), 2 * longest_episode)


def evaluation_limit(run_steps: int, longest_episode: int) -> int:
    """Return the time limit of evaluation, where a good agent may last far longer than random play.

    The limit is a quarter of the run, clipped to between 1,000 and 10,000 steps, but at least twice
    the longest episode of random play.
    """
    return max(min(max(run_steps // 4, 1000), _LONGEST_LIMIT), 2 * longest_episode)


def steps_to_find_an_end(run_steps: int) -> int:
    """Return the number of random steps after which an episode counts as endless."""
    return min(run_steps, max(run_steps // 4, _USUAL_SEARCH_STEPS))


class DoublingLimit(gym.Wrapper):
    """A wrapper that truncates episodes at a time limit, and doubles the limit each time it does.

    Training thus starts with short episodes, but in time reaches the natural end of long ones.
    """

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
