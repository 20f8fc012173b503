"""An environment's units, offsets, outliers and number types don't change what a learner sees."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import config_of, run_trial
from toys import Match

import longstride
from longstride.agents.normalization import Normalizer
from longstride.envs.box_scale import scale_of

READING = spaces.Box(-np.inf, np.inf, (1,), np.float64)


def normalizer(**settings):
    return Normalizer(config_of(lambda: Match(READING, [np.zeros(1)] * 2), "ppo", **settings))


def counted(readings):
    made = normalizer()
    for each in readings:
        made.count_observations(each)
    return made


def readings(steps=200):
    return np.random.default_rng(0).normal(size=(steps, 16, 1))


def test_bounds_in_millions_are_bounds():
    centre, radius, is_bounded = scale_of(spaces.Box(0, 2e9, (1,)))
    assert (centre[0], radius[0], is_bounded[0]) == (1e9, 1e9, True)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1.7e9)])
def test_inputs_have_no_unit_and_no_offset(unit, offset):
    plain = readings()
    moved = unit * plain + offset
    assert counted(moved).inputs(moved[0]) == pytest.approx(
        counted(plain).inputs(plain[0]), abs=1e-4
    )


@pytest.mark.parametrize("step", [0, 1, 30, 100])
def test_an_outlier_in_each_copy_leaves_the_usual_readings_apart(step):
    spiked = readings()
    spiked[step] = 1e12
    low, high = counted(spiked).inputs(np.array([[-1.0], [1.0]])).ravel()
    assert -1.2 < low < -0.7 and 0.7 < high < 1.2


def test_a_lasting_change_of_scale_is_no_outlier():
    grown = readings(400)
    grown[100:] *= 1000
    assert counted(grown).inputs(np.array([[1000.0]]))[0, 0] == pytest.approx(1.15, abs=0.15)


def test_rewards_have_no_unit_and_outlast_an_outlier():
    rewards = readings(1000)[:, :, 0]

    def last_scaled(raw):
        ends = np.ones(raw.shape, bool)
        return normalizer().count_rewards(raw, np.ones(raw.shape), ends)[-1]

    assert last_scaled(1e-9 * rewards) == pytest.approx(last_scaled(rewards))
    rewards[500, 0] = 1e9
    assert last_scaled(rewards) == pytest.approx(rewards[-1], rel=0.3)


def test_statistics_that_were_saved_with_an_epsilon_keep_it():
    loaded = normalizer(normalize_reward=False)
    saved = {"mean": [0.0], "var": [3e-8], "count": 100.0}
    loaded.load({f"normalizer.seen.{name}": np.array(each) for name, each in saved.items()})
    assert loaded.inputs(np.array([[1e-4]]))[0, 0] == pytest.approx(0.5)


TIMES = [np.array([1.7e9]), np.array([1.7e9 + 1])]
WITH_TEXT = spaces.Dict(time=READING, word=spaces.Text(1), light=spaces.Discrete(2))
TIMESTAMPS = {
    "float64": (READING, TIMES),
    "int64": (spaces.Box(0, 2**40, (1,), np.int64), [each.astype(int) for each in TIMES]),
    "in a Dict": (WITH_TEXT, [{"time": each, "word": "a", "light": 0} for each in TIMES]),
}


@pytest.mark.parametrize(
    ("kind", "learner", "settings"),
    [
        ("int64", "ppo", {}),
        ("in a Dict", "ppo", {}),
        ("float64", "dqn", {"history": 2, "n_step": 1}),
    ],
)
def test_the_last_bit_of_a_timestamp_is_learnt(kind, learner, settings):
    measures = run_trial(lambda: Match(*TIMESTAMPS[kind]), learner, 3000, gamma=0, **settings)
    assert measures["deployed_return"] == 4


def test_the_zeros_before_an_episode_stay_out_of_a_historys_statistics():
    config = config_of(lambda: Match(READING, TIMES), history=2)
    made = Normalizer(config)
    with config.open([*range(16)]) as executor:
        for _ in range(8):
            made.count_observations(executor.observations)
            executor.step(np.zeros(16, int))
    earlier = made.inputs(np.array([[time[0], 1, 0, time[0]] for time in TIMES]))[:, 0]
    assert earlier == pytest.approx([-1, 1], abs=0.3)


class Narrow(Match):
    def __init__(self):
        super().__init__(READING, TIMES)
        self.action_space = spaces.Discrete(2, start=1, dtype=np.int8)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action - 1)


@pytest.mark.skipif(gym.__version__ < "1.2.2", reason="Discrete has no dtype yet.")
def test_a_loaded_agent_reads_float64_and_acts_in_the_spaces_dtype():
    study = {"steps": 3000, "settings": {"gamma": 0}, "workers": 1, "progress": False}
    agent, env = longstride.load_agent(longstride.train(Narrow, learner="ppo", **study)), Narrow()
    actions = [agent.predict(time, None)[0] for time in TIMES]
    assert actions == [1, 2]
    assert all(map(env.action_space.contains, actions))
    wrapped = longstride.wrap(env, {"macro": "0,1"})
    wrapped.reset(seed=0)
    assert wrapped.step(2)[4]["env_steps"] == 2
