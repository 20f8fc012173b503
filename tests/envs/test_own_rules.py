"""An environment is played by its own masks, time limit and raw rewards."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import TAXI, build, config_of, run_trial

import longstride
from longstride.agents import episodes as playing
from longstride.runtime.folder import open_run

ALLOWED = np.array([1, 1, 0], np.int8)


class Guarded(gym.Env):
    """It raises at the forbidden action, and offers its mask in `info`."""

    observation_space, action_space, max_steps = Discrete(1), Discrete(3), 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.outcome()

    def step(self, action):
        assert np.ravel(action)[0] != 2
        self.time += 1
        observation, info = self.outcome()
        return observation, 1.0, False, self.time == self.max_steps, info

    def outcome(self):
        return 0, {"action_mask": ALLOWED}


class ByMethod(Guarded):
    def outcome(self):
        return 0, {}

    def action_masks(self):
        return ALLOWED


class ByOtherMethod(Guarded):
    def outcome(self):
        return 0, {}

    def get_action_mask(self):
        return ALLOWED


class InObservation(Guarded):
    observation_space = Dict({"action_mask": MultiBinary(3), "state": Discrete(2)})

    def outcome(self):
        return {"action_mask": ALLOWED, "state": 0}, {}


class ByDimension(Guarded):
    action_space = MultiDiscrete([3, 2])

    def outcome(self):
        return 0, {"action_mask": (ALLOWED, np.ones(2, np.int8))}


def flattened():
    return gym.wrappers.FlattenObservation(InObservation())


@pytest.mark.parametrize("learner", ["a2c", "dqn"])
@pytest.mark.parametrize(
    "env", [Guarded, ByMethod, ByOtherMethod, InObservation, flattened, ByDimension]
)
def test_no_forbidden_action_is_sent_by_default(env, learner):
    assert run_trial(env, learner, 200, n_envs=2)["deployed_return"] == 5


def test_a_learner_that_cannot_obey_a_mask_is_refused_unless_told_to_ignore_it():
    with pytest.raises(longstride.InputError, match="MaskablePPO"):
        config_of(TAXI, "sb3:DQN")
    assert not config_of(TAXI, "sb3:DQN", action_masks=False).settings.action_masks


def test_an_agent_that_was_trained_with_masks_asks_for_them():
    options = {"steps": 200, "workers": 1, "progress": False}
    agent = longstride.load_agent(longstride.train(Guarded, out="a", **options))
    with pytest.raises(longstride.InputError, match="action_masks="):
        agent.predict(0)
    agent = longstride.load_agent(longstride.train(InObservation, out="b", **options))
    assert agent.predict({"action_mask": np.array([0, 0, 1], np.int8), "state": 0})[0] == 2


def normalized():
    env = gym.wrappers.NormalizeReward(gym.make("MountainCar-v0", max_episode_steps=20))
    return gym.wrappers.ClipReward(env, -10, 10)


@pytest.mark.parametrize("learner", ["a2c", "sb3:A2C"])
def test_scores_are_raw_under_a_wrapper_that_normalises_rewards(learner):
    measures = run_trial(normalized, learner, 200, macros="0*3", n_envs=2)
    assert measures["score"] == measures["deployed_return"] == -20


def test_the_learner_still_gets_the_normalised_rewards():
    config, env = config_of(normalized), normalized()
    env.reset(seed=0)
    step = config.executor(config.env.open([0])).step(np.array([0]))
    assert (step.rewards[0], step.raw_rewards[0]) == (env.step(0)[1], -1)


@pytest.mark.parametrize(("env", "steps"), [("MountainCar-v0", 200), ("maze-super-sparse", 300)])
def test_evaluation_runs_to_the_environments_own_limit(env, steps, monkeypatch):
    monkeypatch.setattr(playing, "_LONGEST_EPISODE", 10)
    config = config_of(env)
    with build(config) as (_, trainer):
        [played] = playing.play_episodes(config, trainer.policy, 1)
    assert sum(played.durations) == steps


def test_patience_runs_out_only_without_rewards():
    for env, steps in (("MountainCar-v0", 200), ("downwalk", 2)):
        config = config_of(env)
        with build(config) as (_, trainer):
            [played] = playing.play_episodes(config, trainer.policy, 1, patience=2)
        assert sum(played.durations) == steps


@pytest.mark.parametrize(("given", "steps"), [(None, 300), (20, 20), (700, 700)])
def test_a_built_in_world_has_the_limit_that_gym_make_is_given(given, steps):
    env = gym.make("longstride/MazeSparse-v0", max_episode_steps=given)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(steps)] == [False] * (steps - 1) + [True]


def test_a_mask_in_info_is_extended_to_the_macros():
    _, info = longstride.MacroActions(ByDimension(), [(5, 0)]).reset()
    assert info["action_mask"].tolist() == [1, 1, 1, 1, 0, 0, 0]


def test_scores_are_those_that_the_users_own_monitor_records():
    def make():
        env = gym.make("MountainCar-v0", max_episode_steps=20)
        return gym.wrappers.TransformReward(gym.wrappers.RecordEpisodeStatistics(env), abs)

    assert run_trial(make, steps=100, n_envs=2)["score"] == -20


def test_evaluation_has_the_statistics_of_the_users_own_normaliser():
    config = config_of(lambda: gym.wrappers.NormalizeObservation(gym.make("MountainCar-v0")))
    counts = []
    for _ in range(2):  # No trial starts with another's.
        with build(config) as (made, trainer):
            list(trainer.train(made.new_log()))
            counts.append(made.env.make().obs_rms.count)
    assert counts[0] == counts[1] > 1000


def standardized():
    return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=20))


def test_a_saved_agent_has_the_statistics_of_the_users_own_normaliser():
    result = longstride.train(standardized, steps=2000, workers=1, progress=False)
    with pytest.raises(longstride.InputError, match="env="):
        longstride.load_agent(result).predict(np.zeros(3, np.float32))
    agent = longstride.load_agent(result, env=(env := standardized()))
    seed, recorded = open_run(result.folder).records[0].measures.deployed_episodes[0]
    observation, total = env.reset(seed=seed)[0], 0
    for _ in range(20):
        observation, reward, *_ = env.step(agent.predict(observation)[0])
        total += reward
    assert total == pytest.approx(recorded)
    assert 2000 < env.obs_rms.count < 2200  # of training alone


class Balance(gym.Env):
    """The action 1 ends it. Otherwise it stops itself after 500 steps, without saying so."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(action == 0), action == 1, self.time == 500, {}


def test_evaluation_reaches_a_limit_that_random_play_never_shows():
    result = longstride.train(Balance, learner="q", steps=2000)
    assert result.deployed_return == 500
    assert "100 steps in training, and at 1,000 in evaluation" in " ".join(result.warnings)


class Standardised(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_var = 1.0

    def reward(self, reward):
        self.running_var += 0.01
        return reward / self.running_var**0.5


def test_scores_are_raw_under_a_normaliser_of_the_users_own():
    def make():
        return Standardised(gym.make("MountainCar-v0", max_episode_steps=20))

    assert longstride.train(make, steps=640).score == -20
