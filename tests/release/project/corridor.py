"""A user's module, which some of the stored studies name."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """Walking right to the end pays 1. An episode has at most 20 steps."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(11)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def get_action_meanings(self):
        return ["LEFT", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.t = 0
        return self.place, {}

    def step(self, action):
        self.place, self.t = max(0, self.place + 2 * int(action) - 1), self.t + 1
        arrived = self.place == 10
        return self.place, float(arrived), arrived, self.t == 20, {}

    def render(self):
        return np.eye(11, dtype=np.uint8)[[self.place], :, None].repeat(3, axis=2) * 255


def fitness(macro, seed):
    return macro.count(1) - len(macro) / 4 + seed % 8 / 8
