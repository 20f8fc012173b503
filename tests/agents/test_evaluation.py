"""Scores of evaluation episodes, played as the agent would be deployed."""

import types

import gymnasium as gym
import pytest
from helpers import config_of, run_trial, varied
from toys import Match, Simulator

import longstride
from longstride.agents import evaluation
from longstride.agents.evaluation import POINTS, must_sample
from longstride.runtime.training import WEIGHTS, RunSpec
from longstride.runtime.trial import Workspace

pytestmark = pytest.mark.usefixtures("in_this_process")


def cues():
    return Match(gym.spaces.Discrete(2), [0, 1])


def outcome(config):
    return RunSpec(varied(config)).run(Workspace("cpu"))


class Sticky(gym.Env):
    """Pays for changing the action, and shows nothing. So only a policy that samples earns."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        return 0, float(len(set(self.actions[-2:])) - 1), len(self.actions) == 11, False, {}


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("ppo", {"n_envs": 2, "n_epochs": 2}),
        ("dqn", {"learning_starts": 100, "train_freq": 8, "net_arch": [8]}),
        ("sb3:PPO", {"n_steps": 64, "n_epochs": 1, "normalize": True}),
    ],
)
def test_evaluation_changes_nothing_in_training(learner, settings):
    plain, evaluated = (
        outcome(config_of("CartPole-v1", learner, 400, score=score, **settings))
        for score in ("final", "evaluation")
    )
    assert evaluated.files == plain.files
    assert list(evaluated.files) == [WEIGHTS]
    assert evaluated.measures.training_curve == plain.measures.curve
    assert evaluated.measures.score == plain.measures.deployed_return


def test_its_steps_are_reported_and_are_not_in_the_budget():
    steps = []

    def counted():
        return gym.wrappers.TransformReward(cues(), lambda reward: steps.append(1) or reward)

    config = config_of(counted, "a2c", 3200, score="evaluation")
    steps.clear()
    measures = outcome(config).measures
    assert measures.env_steps == 3200
    assert 0 < measures.evaluation_env_steps == len(steps) - 3200 <= 3200 / 5


def test_the_curve_is_of_the_likeliest_action():
    found = run_trial(
        cues, "q", 2000, explore="monolithic:epsilon=0.5", score="evaluation", gamma=0
    )
    assert found["curve"] == [4] * POINTS
    assert found["training_curve"][-1] == pytest.approx(3, abs=0.3)  # 1 in 4 actions is wrong


@pytest.mark.parametrize(("env", "samples"), [(Sticky, True), (cues, False)])
def test_an_agent_samples_only_where_that_is_clearly_better(env, samples):
    result = longstride.train(env, steps=2400, settings={"score": "evaluation"})
    assert longstride.load_agent(result).deterministic != samples
    assert result.score > 3


@pytest.mark.parametrize(
    ("first", "last", "likeliest", "has_strides", "expected"),
    [
        pytest.param([0, 0], [9, 11] * 10, [0] * 5, False, True, id="clearly better"),
        pytest.param([0, 0], [9, 11] * 10, [0] * 5, True, True, id="learnt with strides"),
        pytest.param([9, 11], [9, 11] * 10, [0] * 5, True, False, id="strides reach it at random"),
        pytest.param([0, 0], [0, 20] * 10, [8] * 5, False, False, id="within the noise"),
        pytest.param([0, 0], [100] * 20, [99] * 5, False, False, id="negligible"),
        pytest.param([0, 0], [9, 11] * 10, [20] * 5, False, False, id="worse"),
        pytest.param([0], [10], [0] * 5, False, False, id="one episode"),
    ],
)
@pytest.mark.parametrize("is_continuous", [False, True])
def test_when_an_agent_must_sample(first, last, likeliest, has_strides, is_continuous, expected):
    log = types.SimpleNamespace(first_returns=first, last_returns=last)
    assert must_sample(likeliest, log, has_strides, is_continuous) == expected


@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_lead_of_one_and_a_half_errors_is_enough_only_for_discrete_actions(is_continuous):
    # Sampling reaches the goal in a third of its episodes, and the likeliest action in none of 5.
    log = types.SimpleNamespace(first_returns=[0] * 99, last_returns=[0, 0, 1] * 33)
    assert must_sample([0] * 5, log, False, is_continuous) != is_continuous


@pytest.mark.parametrize("learner", ["a2c", "q", "sb3:A2C"])
def test_a_simulator_that_runs_once_in_a_process_is_evaluated(learner):
    found = run_trial(Simulator, learner, 200, n_envs=1, score="evaluation")
    assert len(found["deployed_episodes"]) >= 3
    assert not Simulator.is_running


def test_both_sides_are_played_at_the_same_points_however_long_their_episodes(monkeypatch):
    play, streams = evaluation.play_episodes, []

    def spy(*args, stream, **rules):
        streams[-1].append(stream)
        return play(*args, stream=stream, **rules)

    monkeypatch.setattr(evaluation, "play_episodes", spy)
    scores = []
    for rate in (1e-9, 3e-3):
        streams.append([])
        settings = {"score": "evaluation", "learning_rate": rate}
        scores.append(outcome(config_of("CartPole-v1", "ppo", 12_000, **settings)).measures.score)
    assert scores[1] > 200 > scores[0]
    assert streams[0] == streams[1]


@pytest.mark.parametrize("steps", [2000, 10_000, 12_500, 20_000, 100_000])
def test_however_few_points_a_curve_has_one_is_at_three_fifths(steps):
    """An interpolated point there would make a curve that ends flat look as if it still rose."""
    config = config_of("MountainCar-v0", "ppo", steps, score="evaluation")
    assert steps * 3 // 5 in evaluation.snapshot_steps(config)
