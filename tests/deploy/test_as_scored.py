"""A loaded agent plays as it was scored, or refuses."""

import functools
import os
import pickle
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.vec_env import DummyVecEnv

import longstride
from longstride.deploy import play
from longstride.runtime.folder import open_run

QUIET = {"workers": 1, "progress": False}
SHORT = {"max_episode_steps": 12}
ENTRY = """
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 20
  score: greedy
  env_kwargs: {max_episode_steps: 12}
  frame_stack: 2
  env_wrapper:
    - gymnasium.wrappers.TimeAwareObservation
    - gymnasium.wrappers.NormalizeObservation
    - gymnasium.wrappers.RescaleAction: {min_action: -0.5, max_action: 0.5}
    - rl_zoo3.wrappers.FrameSkip: {skip: 3}
"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Reports take far longer than these trainings."""
    monkeypatch.setattr("longstride.dispatch.write_report", lambda result: None)


def episode(agent, env, seed):
    (seen, _), state, total, is_over = env.reset(seed=seed), None, 0.0, False
    while not is_over:
        action, state = agent.predict(seen, state)
        seen, reward, terminated, truncated, _ = env.step(action)
        total, is_over = total + reward, terminated or truncated
    return total


def first_recorded(result):
    return open_run(result.folder).records[0].measures.deployed_episodes[0]


class Sensors(gym.Env):
    observation_space = Dict(
        speed=Box(-1, 1, (2,)), gear=Discrete(4), view=Box(0, 255, (7, 7, 3), np.uint8)
    )
    action_space, max_steps = Discrete(2), 1

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), True, False, {}


def test_a_small_image_in_a_dict_trains_and_bad_observations_are_refused():
    falling = {"learning_rate": lambda left: 1e-3 * left}  # which no name finds again
    result = longstride.train(Sensors, learner="sb3:A2C", steps=10, settings=falling, **QUIET)
    agent = longstride.load_agent(result)
    good = {"speed": np.float32([0, 1.5]), "gear": 3, "view": np.full((7, 7, 3), 200, np.uint8)}
    for _ in range(2):  # It has no state to lose.
        assert agent.predict(good)[0] in (0, 1)
    for change, words in [
        ({"speed": [0, np.nan]}, "'speed' holds NaN"),
        ({"speed": [0, np.inf]}, "'speed' holds NaN or infinity"),
        ({"gear": -1}, "'gear' is -1"),
        ({"view": good["view"] / 255}, "'view' holds fractions"),
        ({"view": good["view"][1:]}, "The agent observes Dict"),
        ({"speed": [0, 9]}, "'speed' holds 9"),
    ]:
        with pytest.raises(longstride.InputError, match=words):
            agent.predict(good | change)
    agent.checks = False
    agent.predict(good | {"speed": np.float32([0, 9])})
    with pytest.raises(longstride.InputError, match="action_masks has 3 entries"):
        agent.predict(good, action_masks=[1, 1, 1])


def test_the_state_may_be_left_out_only_at_a_start_and_a_pickled_agent_plays_the_same():
    study = {"learner": "q", "macro": "0,1,2", "env_args": SHORT, "steps": 200}
    result = longstride.train("CliffWalking-v1", **study, **QUIET)
    agent = longstride.load_agent(result)
    _, state = agent.predict(36)
    agent.predict(24, state)
    agent.predict(36)
    agent.predict(36, episode_start=True)
    with pytest.raises(longstride.InputError, match=r"predict\(observation, state\)"):
        agent.predict(24)
    seed, recorded = first_recorded(result)
    copy = pickle.loads(pickle.dumps(agent))
    assert episode(copy, gym.make("CliffWalking-v1", **SHORT), seed) == recorded


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_it_applies_the_wrappers_of_a_zoo_entry_that_the_environment_lacks():
    Path("a2c.yml").write_text(ENTRY)
    result = longstride.train("Pendulum-v1", learner="sb3:A2C", settings="a2c.yml", **QUIET)
    seed, recorded = first_recorded(result)
    agent = pickle.loads(pickle.dumps(longstride.load_agent(result)))
    plain = gym.make("Pendulum-v1", **SHORT)
    assert episode(agent, plain, seed) == pytest.approx(recorded, rel=1e-5)
    partly = gym.wrappers.NormalizeObservation(gym.wrappers.TimeAwareObservation(plain))
    agent = longstride.load_agent(result, env=partly)
    assert episode(agent, partly, seed) == pytest.approx(recorded, rel=1e-5)
    with pytest.raises(longstride.InputError, match=r"env lacks \S+TimeAwareObservation"):
        longstride.load_agent(result, env=longstride.StackFrames(plain, 2))


def standardized():
    return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", **SHORT))


def test_each_copy_of_a_vector_gets_the_statistics_and_a_bare_environment_is_refused():
    result = longstride.train(standardized, learner="sb3:A2C", steps=20, **QUIET)
    longstride.load_agent(result, env=(single := standardized()))
    for kind in (gym.vector.SyncVectorEnv, DummyVecEnv):
        longstride.load_agent(result, env=(vector := kind([standardized] * 2)))
        for each in vector.envs:
            np.testing.assert_equal(each.reset(seed=0)[0], single.reset(seed=0)[0])
            assert each.obs_rms.count > 20
    with pytest.raises(longstride.InputError, match="NormalizeObservation"):
        longstride.load_agent(result, env=gym.make("Pendulum-v1"))


def test_play_refuses_to_film_a_partial_without_its_arguments():
    slippery = functools.partial(gym.make, "FrozenLake-v1", is_slippery=False)
    result = longstride.train(slippery, learner="q", steps=100, **QUIET)
    with pytest.raises(longstride.InputError, match="<partial>"):
        play.film_agent(result.folder, None, 2, 0, None)


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [({}, "egl"), ({"DISPLAY": ":0"}, None), ({"MUJOCO_GL": "osmesa"}, "osmesa")],
)
def test_without_a_display_mujoco_draws_off_screen(variables, chosen, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: name)
    play.draw_off_screen()
    assert os.environ.get("MUJOCO_GL") == chosen
