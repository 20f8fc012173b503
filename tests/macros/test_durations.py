"""Agents that pick how long each action lasts."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import RAW, TAXI, build, command_json, new_log, planned
from toys import Script

import longstride
from longstride.runtime.folder import open_run

pytestmark = pytest.mark.usefixtures("in_this_process")


def timed(env, learner="ppo", durations=8, **more):
    return planned("train", env=env, learner=learner, durations=durations, **more).configs[0]


def test_the_discount_and_the_count_are_of_the_steps_that_were_taken():
    config = timed(lambda: Script([1, 1, 1], "truncated"), settings={"gamma": 0.5})
    with config.open([0]) as executor:
        step = executor.step(np.array([config.n_choices - 1]))
    assert len(config.choices[-1]) == 8
    assert (step.durations, step.rewards, step.discounts) == (3, 1.75, 0.125)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_an_untrained_agent_spends_as_many_steps_in_each_duration(env):
    with build(timed(env, settings={"n_steps": 2000} | RAW)) as (config, learner):
        log = new_log(config, 10**6)
        with config.open(list(range(16))) as executor:
            learner.collect(executor, log)
    assert log.summary("final")["duration_curve"][0] == pytest.approx([0.25] * 4, abs=0.03)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_wrap_plays_the_same_steps_as_our_learners_get(env):
    config, wrapped = timed(env), longstride.wrap(gym.make(env), {"durations": 8})
    wrapped = pickle.loads(pickle.dumps(wrapped))
    assert wrapped.action_space == (config.strides.box or gym.spaces.Discrete(12))
    wrapped.action_space.seed(0)
    wrapped.reset(seed=0)
    lengths = set()
    with config.open([0]) as executor:
        for _ in range(40):
            observation, reward, _, _, info = wrapped.step(action := wrapped.action_space.sample())
            step = executor.step(np.array([action]))
            assert (step.durations, step.raw_rewards) == (info["env_steps"], pytest.approx(reward))
            np.testing.assert_equal(step.next_observations[0], observation)
            lengths.add(info["env_steps"])
    assert lengths == {1, 2, 4, 8}


@pytest.mark.parametrize(
    ("env", "learner"),
    [
        (TAXI, "q"),
        ("CartPole-v1", "dqn"),
        ("Pendulum-v1", "a2c"),
        ("Pendulum-v1", "sb3:A2C"),
    ],
)
def test_the_agent_gets_the_returns_that_its_study_recorded(env, learner):
    # A greedy score records the likeliest actions, which can be replayed, and never sampled ones.
    settings = {"score": "greedy", "action_masks": False}
    result = longstride.train(env, learner=learner, durations=4, steps=1200, settings=settings)
    agent, plain = longstride.load_agent(result), gym.make(env)
    assert result.decisions < 0.9 * result.env_steps
    assert agent.deterministic
    episodes = open_run(result.folder).records[0].measures.deployed_episodes
    recorded = {seed: total for seed, total in episodes if seed is not None}
    assert any(recorded.values())  # Returns of 0 would match whatever the agent did.
    for seed, expected in recorded.items():
        (observation, _), state, total, ends = plain.reset(seed=seed), None, 0, ()
        while not any(ends):
            action, state = agent.predict(observation, state)
            observation, reward, *ends, _ = plain.step(action)
            total += reward
        assert total == pytest.approx(expected, rel=1e-4)


def test_durations_reach_a_goal_that_single_steps_do_not_and_the_report_shows_them():
    line = "compare MountainCarContinuous-v0 --learner ppo --durations 32 --steps 30k --seeds 1"
    plain, variant = command_json(f"{line} --set score=greedy --out run")["results"]
    assert (variant["durations"], variant["gradient_steps"]) == (32, plain["gradient_steps"])
    assert variant["scores"][0] > 85
    assert "In the last tenth" in Path("run/report.html").read_text()
