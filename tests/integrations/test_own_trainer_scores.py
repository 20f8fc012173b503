"""A user's trainer is scored as it trained, or is refused."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import longstride
from longstride.runtime.pools import ThisProcess

pytestmark = pytest.mark.usefixtures("in_this_process")

QUIET = {"workers": 1, "progress": False}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Reports and workers take far longer than these trainings."""
    monkeypatch.setattr("longstride.dispatch.write_report", lambda result: None)
    monkeypatch.setattr("longstride.studies.launch._pool", lambda *_: ThisProcess())


class Heater(gym.Env):
    """It shows 500 and the time, and pays its action for four steps."""

    observation_space, action_space, max_steps = Box(0, 1000, (1,)), Box(10, 30, (1,)), 4

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([500]), {}

    def step(self, action):
        self.time += 1
        return np.float32([500 + self.time]), float(action[0]) / 4, False, self.time == 4, {}


class Halves(gym.Wrapper):
    """Neither its class nor its spaces show that it changes observations."""

    def step(self, action):
        observation, *outcome = self.env.step(action)
        observation /= 2
        return observation, *outcome


def score_with(wrap, policy=lambda env, observation: [20]):
    def learner(make_env, steps, seed):
        env = wrap(make_env)
        while True:
            env.reset()
            for _ in range(4):
                env.step(np.zeros((1, 1) if hasattr(env, "num_envs") else 1, np.float32))
            yield lambda observation: policy(env, observation)

    return longstride.train(Heater, learner=learner, steps=24, **QUIET).deployed_return


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda make: Monitor(wrappers.NormalizeObservation(make())), "NormalizeObservation .* ob"),
        (lambda make: wrappers.RescaleAction(make(), *np.float32([-1, 1])), "RescaleAction .* act"),
        (lambda make: Halves(make()), "Halves changes observations"),
        (lambda make: longstride.RepeatActions(make(), 2), "RepeatActions changes actions"),
        (lambda make: VecFrameStack(DummyVecEnv([make]), 2), "VecFrameStack"),
        (lambda make: VecNormalize(DummyVecEnv([make])), "VecNormalize"),
        (
            lambda make: wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([make])),
            "NormalizeObservation",
        ),
    ],
)
def test_a_wrapper_that_the_policy_would_be_played_without_is_refused_by_name(wrap, words):
    with pytest.raises(longstride.StudyError, match=words):
        score_with(wrap)


def test_wrappers_that_change_nothing_for_the_policy_are_accepted():
    def logged(make):
        env = wrappers.ClipAction(wrappers.FlattenObservation(make()))
        return wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(env))

    assert score_with(logged) == 20
    assert score_with(lambda make: VecMonitor(VecNormalize(DummyVecEnv([make]), norm_obs=False)))


def test_a_policy_may_apply_the_wrapper_itself():
    def rescaled(make):
        return wrappers.RescaleAction(make(), *np.float32([-1, 1]))

    def saves_and_normalizes(env, observation):
        return [20 + 0 * pickle.loads(pickle.dumps(env)).epsilon * env.normalize_obs(observation)]

    assert score_with(rescaled, lambda env, observation: env.action(np.float32([0.5]))) == 25
    assert score_with(lambda make: VecNormalize(DummyVecEnv([make])), saves_and_normalizes) == 20


def stopping(make_env, steps, seed, updates):
    env = make_env()
    for _ in range(updates):
        for _ in range(3):
            env.reset()
            env.step(np.zeros(1))
        yield lambda observation: [20]


def test_only_a_trainer_without_rivals_may_stop_more_than_an_update_early():
    study = {"learner": stopping, "steps": 20, **QUIET}
    assert longstride.train(Heater, settings={"updates": 4}, **study).env_steps == 12
    with pytest.raises(longstride.StudyError, match="stopped early, after 12 of its 20 steps"):
        longstride.compare(Heater, repeat=4, seeds=1, settings={"updates": 4}, **study)
    result = longstride.compare(Heater, repeat=4, seeds=1, settings={"updates": 20 // 3}, **study)
    assert result.env_steps == 18 + 20


def test_a_policy_with_its_own_memory_is_told_only_of_true_starts():
    class Remembers:
        def predict(self, observation, episode_start):
            starts.append(bool(episode_start[0]))
            return 0, None

    def learner(make_env, steps, seed):
        env = make_env()
        while env.reset() and env.step(0):
            yield Remembers()

    starts = []
    longstride.train("maze", learner=learner, steps=10, env_args={"max_episode_steps": 3}, **QUIET)
    assert starts[:9] == [True, False, False] * 3
