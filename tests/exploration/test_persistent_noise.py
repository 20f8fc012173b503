"""Persistent noise leaves each decision the policy's own distribution, and can be learnt with."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import planned

from longstride.agents.ppo import PPO
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace


class Corridor(gym.Env):
    """The goal is 24 steps to the right, and a step to the left earns a little but starts anew."""

    observation_space, action_space = gym.spaces.Discrete(25), gym.spaces.Discrete(2)
    max_steps = 30

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return 0, {}

    def step(self, action):
        self.place, self.steps = self.place + 1 if action else 0, self.steps + 1
        reward = float(self.place == 24) if action else 1 / 256
        return self.place, reward, self.place == 24, self.steps == 30, {}


class Still(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Box(-1, 1, (1,))
    max_steps = 10**6

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


def test_with_durations_each_choice_is_played_as_often_as_the_policy_says():
    settings = {"n_envs": 64, "n_steps": 150, "pace": "decision"}
    values = {"durations": 4, "explore": "persistent:duration=4", "settings": settings}
    [config] = planned("train", env=Still, learner="ppo", steps=10**6, **values).configs
    with config.open(list(range(64))) as executor:
        choices = PPO(config).collect(executor, config.new_log()).choices
    # An untrained policy is its prior, in which the durations 1, 2 and 4 have the weights 1 / d.
    shares = np.bincount(choices.ravel()) / choices.size
    assert shares == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.03)
    assert (choices[0] == choices[3]).all() and (choices[3] != choices[4]).any()


@pytest.mark.parametrize(("explore", "expected"), [("persistent", 1), (None, 30 / 256)])
def test_ppo_learns_a_corridor_only_with_persistent_noise(explore, expected):
    plan = planned("train", env=Corridor, learner="ppo", steps=8000, explore=explore)
    assert RunSpec(plan.configs[0]).run(Workspace()).measures.deployed_return == expected
