"""Tiny environments whose right answers are known."""

import os
import signal
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Script(gym.Env):
    """Pays a fixed list of rewards, and ends. It observes its step count, in a reused array."""

    def __init__(self, rewards=(1, 1, 1), ending="terminated", start=0):
        self.action_space = spaces.Discrete(3, start=start)
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.rewards, self.ending = rewards, ending
        self.observation = np.zeros(1, np.float32)
        self.received = []

    def get_action_meanings(self):
        return ["LEFT", "FIRE", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation[0] = 0
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.received.append(action)
        t = int(self.observation[0])
        self.observation[0] += 1
        over = t + 1 == len(self.rewards)
        flags = (over and self.ending == "terminated", over and self.ending == "truncated")
        return self.observation, self.rewards[t], *flags, {}


class Match(gym.Env):
    """Shows one of two cues, and pays 1 for the action of that number. Episodes are 4 steps."""

    def __init__(self, space, cues):
        self.action_space = spaces.Discrete(2)
        self.observation_space, self.cues = space, cues

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        reward, self.t = float(action == self.cue), self.t + 1
        return self.show(), reward, self.t == 4, False, {}

    def show(self):
        self.cue = int(self.np_random.integers(2))
        return self.cues[self.cue]


class Endless(Script):
    def step(self, action):
        return self.observation, 1.0, False, False, {}


class Broken(Script):
    def __init__(self, tally=None):
        super().__init__()
        self.tally = tally

    def step(self, action):
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write("x")
        raise KeyError("the user's own fault")


class Noisy(gym.Env):
    """Talks on stdout and draws from the global generator, as research code does."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Discrete(2)

    def __init__(self, die_once=None):
        print("hello from the environment")
        self.die_once = die_once

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        # Only in a trial: the check of the first steps runs in the study's own process.
        if self.die_once and "attempt" in (f.f_code.co_name for f, _ in traceback.walk_stack(None)):
            try:
                Path(self.die_once).unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        return action, np.random.random() + action, np.random.random() < 0.2, False, {}


class Pictures(gym.Wrapper):
    """CartPole's rewards and endings, with noise for a picture."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 255, (2, 64, 64), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        return self.picture(), {}

    def step(self, action):
        return self.picture(), *self.env.step(action)[1:]

    def picture(self):
        return self.np_random.integers(256, size=(2, 64, 64), dtype=np.uint8)


def short_cartpole():
    env = gym.make("CartPole-v1", max_episode_steps=7)
    env.unwrapped.theta_threshold_radians = 0.06  # so that episodes end in both ways
    return env


def cartpole_in_a_box():
    box = spaces.Box(-1, 1, (2,))
    return gym.wrappers.TransformAction(short_cartpole(), lambda push: int(push.sum() > 0), box)


def pictures():
    return Pictures(short_cartpole())


class Strict(gym.Env):
    """Forbids another action at each step, and raises if it is taken."""

    action_space = observation_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw()

    def step(self, action):
        if action == self.forbidden:
            raise ValueError("illegal action")
        self.t += 1
        observation, info = self.draw()
        return observation, float(action), self.t == 6, False, info

    def draw(self):
        self.forbidden = int(self.np_random.integers(3))
        return self.forbidden, {"action_mask": np.arange(3) != self.forbidden}


class StrictByMethod(Strict):
    def draw(self):
        return super().draw()[0], {}

    def action_masks(self):
        return [action != self.forbidden for action in range(3)]


class Dial(gym.Env):
    """Pays most for the action 0.5. Episodes are 8 steps."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.received = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.received.append(action.item())
        reward = -((action.item() - 0.5) ** 2)
        return np.zeros(1, np.float32), reward, False, len(self.received) == 8, {}


def nan_rewards(env):
    return gym.wrappers.TransformReward(env, lambda reward: np.nan)


class Simulator(Match):
    """Runs only once in a process."""

    is_running = False

    def __init__(self, render_mode=None):
        if Simulator.is_running:
            raise OSError("already running")
        Simulator.is_running = True
        super().__init__(spaces.Discrete(2), [0, 1])

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def close(self):
        Simulator.is_running = False
