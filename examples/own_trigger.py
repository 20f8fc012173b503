"""Write a trigger of your own, which decides when the agent switches to exploring.

From this folder, the flag is --explore switching:trigger=own_trigger:WhenBored
"""

import numpy as np

import longstride


class WhenBored:
    """A trigger that starts exploring after 30 steps without a positive reward."""

    def __init__(self, n_envs, rng):
        self.steps_without_reward = np.zeros(n_envs, dtype=int)

    def fire(self, moment):
        """Return a flag for each environment that should start exploring at this step."""
        fires = moment.is_free & (self.steps_without_reward >= 30)
        self.steps_without_reward[fires] = 0
        return fires

    def observe(self, rewards, dones, discounts):
        """Count the step just taken, and restart the count after a reward or an episode's end."""
        self.steps_without_reward = np.where(
            (rewards > 0) | dones, 0, self.steps_without_reward + 1
        )


if __name__ == "__main__":
    explore = {"name": "switching", "trigger": WhenBored, "duration": 5}
    result = longstride.train("maze", learner="q", explore=explore)
    print(f"score: {result.score:.2f}, explore steps: {result.explore_share:.1%}")
