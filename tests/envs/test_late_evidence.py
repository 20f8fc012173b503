"""What an environment shows only after its first steps is still taken into account."""

import itertools
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import build, config_of, run_trial

import longstride
from longstride.envs.catalog import resolve
from longstride.envs.users import PreprocessingOptions


class Clock(gym.Env):
    """Each step pays 1, and an episode has `length` steps, which it doesn't declare."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    all_steps = 0

    def __init__(self, length=0):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        Clock.all_steps += 1
        return 0, 1.0, self.time == self.length, False, {}


def findings(env):
    return (
        env.episode_steps,
        env.mean_absolute_reward,
        env.lacks_time_limit,
        env.outcomes,
        env.layout,
    )


def test_the_first_steps_depend_on_neither_the_clock_nor_the_checks(monkeypatch):
    expected = findings(resolve(Clock, {"length": 1000}))
    assert expected[:2] == (1000, 1)
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    assert (
        findings(resolve(Clock, {"length": 1000}, PreprocessingOptions(checks=False))) == expected
    )


@pytest.mark.parametrize(("args", "steps"), [({"max_episode_steps": 500}, 320), ({}, 1064)])
def test_a_study_starts_after_a_small_count_of_steps(args, steps):
    before = Clock.all_steps
    config_of(Clock, steps=1_000_000, env_args=args)
    assert Clock.all_steps - before == steps


def test_episodes_that_outlast_the_first_steps_are_trained_and_scored_whole():
    measures = run_trial(lambda: Clock(1200), "q", 1300, n_envs=1)
    assert measures["score"] == measures["deployed_return"] == 1200


class Balance(Clock):
    """The action 1 ends it early, so random play never comes near its length."""

    def step(self, action):
        observation, _, is_over, _, info = super().step(action)
        return observation, float(action == 0), is_over or action == 1, False, info


def test_the_limit_of_training_doubles_until_episodes_end_by_themselves():
    env, lengths = config_of(lambda: Balance(500)).env.make(), []
    for _ in range(5):
        env.reset()
        lengths.append(next(n for n in itertools.count(1) if any(env.step(0)[2:4])))
    assert lengths == [100, 200, 400, 500, 500]


def test_evaluation_goes_on_to_a_horizon_past_its_own_limit():
    assert run_trial(lambda: Balance(1100), "q", 500)["deployed_return"] == 1100


class Corridor(Clock):
    """Only 150 steps of the action 0 in a row reach its end."""

    def step(self, action):
        self.time = self.time + 1 if action == 0 else 0
        return 0, float(action == 0), self.time == 150, False, {}


def test_an_end_that_only_the_trained_agent_reaches_is_refused_with_a_limit_to_give():
    with pytest.raises(longstride.InputError, match="max_episode_steps=300"):
        run_trial(Corridor, "q", 500, gamma=0)


class LateMask(Clock):
    """From the step `start` of a copy's life, it forbids the action 0, which pays best."""

    max_steps, age = 10, 0

    def __init__(self, start):
        self.start = start

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], self.info()

    def step(self, action):
        assert action == 1 or not self.info()
        self.time, self.age = self.time + 1, self.age + 1
        return 0, float(action == 0), False, self.time == 10, self.info()

    def info(self):
        return {"action_mask": np.array([0, 1])} if self.age >= self.start else {}


@pytest.mark.parametrize(("learner", "start"), [("q", 20), ("q", 300), ("a2c", 300), ("dqn", 300)])
def test_a_mask_is_obeyed_however_late_it_first_comes(learner, start):
    measures = run_trial(lambda: LateMask(start), learner, 500, macros="1,0", n_envs=1)
    assert measures["env_steps"] >= 500


def test_a_learner_that_cannot_obey_a_late_mask_stops_at_it():
    config = config_of(lambda: LateMask(300), "sb3:DQN", 400, n_envs=1, learning_starts=399)
    with build(config) as (made, trainer), pytest.raises(longstride.InputError, match="mask"):
        list(trainer.train(made.new_log()))


class Cost(gym.RewardWrapper):
    def __init__(self, env, name, growth):
        super().__init__(env)
        self.name, self.growth = name, growth
        setattr(self, name, 1.0)

    def reward(self, reward):
        setattr(self, self.name, getattr(self, self.name) + self.growth)
        return reward - 3


class NormalNoiseReward(Cost):
    pass


@pytest.mark.parametrize(
    ("wrapper", "name", "growth"),
    [
        (Cost, "price_variance", 0),
        (Cost, "price_variance", 1),
        (Cost, "reward_variance", 0),
        (NormalNoiseReward, "scale", 0),
    ],
)
def test_a_wrapper_that_is_no_normaliser_counts_in_scores(wrapper, name, growth):
    def make():
        return gym.wrappers.NormalizeReward(wrapper(Clock(2), name, growth))

    assert run_trial(make, "q", 64)["score"] == -4
