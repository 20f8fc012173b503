"""The tutorial's environment: park a trolley in the middle of a track."""

import gymnasium as gym
import numpy as np


class Trolley(gym.Env):
    """A trolley without friction, which earns 1 for each step within 0.1 of the middle."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)  # position and velocity

    def get_action_meanings(self):  # optional: it gives the actions names
        return ["LEFT", "COAST", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1), 0.0
        return self.observe(), {}

    def step(self, action):
        self.velocity += 0.005 * (int(action) - 1)
        self.position += self.velocity
        if abs(self.position) > 1:  # a wall stops the trolley
            self.position, self.velocity = np.sign(self.position), 0.0
        return self.observe(), float(abs(self.position) < 0.1), False, False, {}

    def observe(self):
        return np.array([self.position, self.velocity], np.float32)


def make_env():
    return gym.wrappers.TimeLimit(Trolley(), 100)
