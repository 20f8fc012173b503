import inspect
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import build, config_of, new_log, run_trial
from toys import Match, Script

import longstride
from longstride.agents.episodes import play_episodes
from longstride.learners import LEARNERS
from longstride.runtime.checkpoint import restore_checkpoint, save_checkpoint

pytestmark = pytest.mark.usefixtures("in_this_process")

NAMES = ["A2C", "PPO", "DQN"]


@pytest.mark.parametrize("name", NAMES)
def test_defaults_are_sb3s_own(name):
    theirs = inspect.signature(getattr(sb3, name)).parameters
    ours = dict(LEARNERS[f"sb3:{name}"].settings())
    shared = ours.keys() & theirs.keys() - {"policy", "policy_kwargs"}
    assert len(shared) >= 10
    assert {key: ours[key] for key in shared} == {key: theirs[key].default for key in shared}


@pytest.mark.parametrize("name", NAMES)
def test_budgets_count_primitive_steps_and_scores_are_raw(name):
    long = ((0,) * 3,) * 3
    result = run_trial(lambda: Script([5, 5, -1]), f"sb3:{name}", 300, long, clip_rewards=True)
    assert 300 <= result["env_steps"] < 303
    assert result["decisions"] < 250
    assert result["score"] == 9


def test_the_users_settings_reach_sb3_and_survive_a_checkpoint():
    space = spaces.Dict(cue=spaces.Box(0, 200, (1,)))
    cues = [{"cue": np.array([value], np.float32)} for value in (100, 101)]
    kwargs = {"net_arch": [7], "activation_fn": "nn.ReLU"}
    made = config_of(
        lambda: Match(space, cues),
        "sb3:A2C",
        policy_kwargs=kwargs,
        normalize=True,
        learning_rate=0.02,
    )
    with build(made, (), 0) as (config, learner):
        list(learner.train(log := new_log(config, 1200)))
        save_checkpoint(Path("saved"), learner, log, {}, {})
    first, activation = learner.model.policy.mlp_extractor.policy_net
    assert (first.out_features, type(activation)) == (7, torch.nn.ReLU)
    with build(made, (), 1) as (config, again):
        restore_checkpoint(Path("saved"), again, log := new_log(config, 1250), {}, {})
        np.testing.assert_equal(again.state(), learner.state())
        assert (
            np.mean([sum(each.rewards) for each in play_episodes(config, again.policy, 20)]) > 3.5
        )
        list(again.train(log))
    assert log.env_steps == 1250


def test_an_atari_game_is_one_episode_under_sb3():
    result = run_trial("Breakout", "sb3:PPO", 450)
    assert 1 <= result["episodes"] <= 3  # a life takes about 25 steps, and a game at least 120


def test_a_saved_model_is_analysed_under_explorers():
    sb3.DQN("MlpPolicy", longstride.MacroActions(gym.make("CartPole-v1"), "0,1")).save("model")
    result = longstride.behavior(
        "CartPole-v1", policy="model.zip", macro="0,1", episodes=50, workers=1
    )
    assert result.env_steps == 0
    assert 0.05 < result.policies["monolithic"]["explore_share"] < 0.15
    with pytest.raises(longstride.InputError, match="--macro"):
        longstride.behavior("CartPole-v1", policy="model.zip")
    with pytest.raises(longstride.InputError, match="observations"):
        longstride.behavior("Acrobot-v1", policy="model.zip")


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]),
        spaces.Box(0, 255, (7, 7, 3), np.uint8),
    ],
    ids=["tuple", "small image"],
)
def test_observations_that_sb3s_own_policies_refuse_are_trained_on_and_played(space):
    space.seed(0)
    states = [space.sample(), space.sample()]
    made = config_of(lambda: Match(space, states), "sb3:A2C")
    with build(made, (), 0) as (config, learner):
        list(learner.train(log := new_log(config, 50)))
        assert log.env_steps == 50
        assert len(play_episodes(config, learner.policy, 2)) == 2
