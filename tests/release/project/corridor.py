"""A user's module. Stored trials hold the hash of this file, so no byte of it may change."""

import gymnasium as gym
from gymnasium import spaces


class Corridor(gym.Env):
    def __init__(self, length=6):
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Discrete(length + 1)
        self.length = length

    def get_action_meanings(self):
        return ["LEFT", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.t = 0
        return self.place, {}

    def step(self, action):
        self.place, self.t = max(0, self.place + 2 * int(action) - 1), self.t + 1
        arrived = self.place == self.length
        return self.place, float(arrived), arrived, self.t == 20, {}


def fitness(macro, seed):
    return macro.count(1) - len(macro) / 4 + seed % 8 / 8
