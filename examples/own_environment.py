"""Search for a macro on an environment of your own."""

import gymnasium as gym

import longstride


class Corridor(gym.Env):
    """A corridor that pays 1 for reaching its end, 12 steps to the right.

    A random walk seldom gets that far within the time limit.
    """

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Discrete(13)

    def get_action_meanings(self):  # This is optional, and gives the actions in macros their names.
        return ["LEFT", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        arrived = self.position == 12
        return self.position, float(arrived), arrived, False, {}


def make_env():
    return gym.wrappers.TimeLimit(Corridor(), 20)


if __name__ == "__main__":
    found = longstride.find_macro(make_env, steps=3000, budget=12, max_length=4, confirm=5)
    print(found.macro, found.verdict, f"{found.gain.mean:+.2f}")
