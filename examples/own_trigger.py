"""Decide for yourself when to explore.

From this folder, the flag is --explore switching:trigger=own_trigger:WhenBored
"""

import numpy as np

import longstride


class WhenBored:
    """Fires after 30 steps without a positive reward."""

    def __init__(self, n_envs, rng):
        self.dull_steps = np.zeros(n_envs, dtype=int)

    def fire(self, moment):
        fires = moment.is_free & (self.dull_steps >= 30)
        self.dull_steps[fires] = 0
        return fires

    def observe(self, rewards, dones, discounts):
        self.dull_steps = np.where((rewards > 0) | dones, 0, self.dull_steps + 1)


if __name__ == "__main__":
    explore = {"name": "switching", "trigger": WhenBored, "duration": 5}
    result = longstride.train("maze", learner="q", explore=explore)
    print(f"score: {result.score:.2f}, explore steps: {result.explore_share:.1%}")
