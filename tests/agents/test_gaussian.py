"""The policy of A2C and PPO in a Box."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import build, config_in_box, new_log, planned

import longstride

pytestmark = pytest.mark.usefixtures("in_this_process")

INF = np.inf


@pytest.mark.parametrize(
    ("low", "high", "centre", "radius"),
    [
        ([-1, 2], [1, 10], [0, 6], [1, 4]),
        ([-INF, 5], [INF, INF], [0, 6], [1, 1]),
        ([-INF, -3e38], [-5, 3e38], [-6, 0], [1, 1]),
    ],
    ids=["lopsided", "infinite", "bounded above, or only in name"],
)
def test_the_environment_gets_a_clipped_action_and_the_loss_the_unclipped_one(
    low, high, centre, radius
):
    received = []

    class Recorder(gym.Env):
        observation_space = gym.spaces.Discrete(1)
        action_space = gym.spaces.Box(np.float32(low), np.float32(high))

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert self.action_space.contains(action)
            received.append(np.array(action))
            return 0, 0.0, True, False, {}

    made = config_in_box(Recorder, n_envs=1, n_steps=400)
    with build(made) as (config, learner), config.open([0]) as envs:
        received.clear()
        drawn = learner.samples(learner.collect(envs, new_log(config))).continuous_actions
    # An untrained policy is a standard normal, where the Box is -1..1.
    assert drawn.mean(axis=0) == pytest.approx([0, 0], abs=0.15)
    assert drawn.std(axis=0) == pytest.approx([1, 1], abs=0.15)
    np.testing.assert_allclose(received, np.clip(centre + radius * drawn, low, high), atol=1e-5)


@pytest.mark.parametrize("learner", ["a2c", "ppo"])
def test_the_likeliest_action_comes_to_be_one_that_no_codebook_has(learner):
    settings = {"n_envs": 8, "gamma": 0, "normalize_advantage": True}
    result = longstride.train("toys:Dial", learner=learner, steps=40_000, settings=settings)
    action, _ = longstride.load_agent(result).predict(np.zeros(1, np.float32), deterministic=True)
    assert action == pytest.approx([0.5], abs=0.15)


@pytest.mark.parametrize(
    ("study", "is_continuous"),
    [
        ({}, True),
        ({"repeat": 2}, True),
        ({"macro": "0,0"}, False),
        ({"actions": 3}, False),
        ({"learner": "dqn"}, False),
    ],
)
def test_a_codebook_is_only_for_macros_and_q_learners(study, is_continuous):
    assert planned("train", env="toys:Dial", **study).configs[0].is_continuous == is_continuous
