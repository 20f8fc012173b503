"""The RL Zoo's files, and its spellings of settings."""

import re
from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from helpers import build, command_json, config_of, new_log, planned
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from toys import Script, pictures

import longstride
from longstride.runtime.stored import restore_config, stored_config

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.mark.parametrize(
    ("learner", "theirs", "ours"),
    [
        ("a2c", {"learning_rate": "lin_1e-3"}, {"learning_rate": 1e-3, "lr_schedule": "linear"}),
        ("sb3:PPO", {"learning_rate": "lin_0.5"}, {"learning_rate": 0.5, "lr_schedule": "linear"}),
        ("sb3:PPO", {"clip_range": "lin_2e-1"}, {"clip_range": "lin_0.2"}),
        ("sb3:PPO", {"clip_range": 1}, {"clip_range": 1.0}),
        ("sb3:A2C", {"normalize": "dict(norm_reward=False)"}, {"normalize": True}),
        ("sb3:A2C", {"normalize": "{'norm_obs': False}"}, {"normalize_reward": True}),
        ("sb3:A2C", {"normalize": {"norm_obs": False}}, {"normalize_reward": True}),
        ("sb3:DQN", {"train_freq": [8, "step"]}, {"train_freq": 8}),
        (
            "sb3:A2C",
            {"policy_kwargs": "dict(net_arch=dict(pi=[8], vf=[4]), activation_fn=nn.ReLU)"},
            {"policy_kwargs": {"net_arch": {"pi": [8], "vf": [4]}, "activation_fn": torch.nn.ReLU}},
        ),
        (
            "sb3:A2C",
            {"policy_kwargs": "dict(optimizer_class=RMSpropTFLike, log_std_init=-2)"},
            {"policy_kwargs": {"optimizer_class": RMSpropTFLike, "log_std_init": -2}},
        ),
    ],
)
def test_their_spelling_is_the_same_trial_as_ours(learner, theirs, ours):
    first, second = (stored_config(config_of("maze", learner, **each)) for each in (theirs, ours))
    assert repr(first) == repr(second)
    assert first != stored_config(config_of("maze", learner))


@pytest.mark.parametrize("value", ["lin_0.2", lambda remaining: 0.2 * remaining])
def test_a_clip_range_falls_over_the_budget(value):
    made = config_of(Script, "sb3:PPO", n_steps=64, n_epochs=1, clip_range=value)
    with build(made) as (config, learner):
        list(learner.train(new_log(config, 80)))
    assert learner.model.logger.name_to_value["train/clip_range"] == pytest.approx(0.2 * 16 / 80)


def test_a_falling_clip_range_is_read_back_from_a_run_folder():
    made = config_of("maze", "sb3:PPO", clip_range_vf="lin_0.2")
    stored = stored_config(made)
    assert restore_config(stored, made.env).settings == made.settings


@pytest.mark.parametrize(
    ("learner", "settings", "words"),
    [
        ("ppo", {"clip_range": "lin_0.2"}, "use sb3:PPO"),
        ("sb3:PPO", {"clip_range": "lin_0"}, "a positive number"),
        ("sb3:PPO", {"n_timesteps": 1000}, "Give --steps, or steps="),
        ("ppo", {"n_timesteps": 1000}, "Give --steps, or steps="),
        ("sb3:PPO", {"env_kwargs": {}}, "Give --env-arg"),
        ("sb3:PPO", {"use_sde": True}, "needs a Box"),
        ("sb3:PPO", {"learning_rate": "lin_1", "lr_schedule": "constant"}, "lr_schedule=linear"),
        ("sb3:A2C", {"normalize": {"clip_obs": 5}}, "not clip_obs"),
        ("sb3:A2C", {"policy_kwargs": "dict(net_arch=open('x'))"}, "never run as code"),
    ],
)
def test_what_cannot_be_honoured_is_refused(learner, settings, words):
    with pytest.raises(longstride.InputError, match=re.escape(words)):
        planned("train", env="maze", learner=learner, settings=settings)


FILE = """
default: {n_timesteps: !!float 1e4, policy: MlpPolicy}
atari:
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper: {noop_max: 3}]
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: !!float 1e7
Pendulum-v1: &shared
  n_timesteps: 128
  n_envs: 2
  n_steps: 16
  batch_size: 32
  n_epochs: 1
  normalize: true
  use_sde: True
  learning_rate: lin_1e-3
  policy_kwargs: "dict(net_arch=[8],
                       activation_fn=nn.ReLU)"
CartPole-v1:
  <<: *shared
  use_sde: False
  learning_rate: 3e-4
  frame_stack: 3
  env_kwargs: {sutton_barto_reward: true}
  env_wrapper: [rl_zoo3.wrappers.FrameSkip: {skip: 2}]
"""


def from_file(env, text=FILE, learner="sb3:PPO", **more):
    Path("ppo.yml").write_text(text)
    return planned("train", env=env, learner=learner, settings_file="ppo.yml", **more).configs[0]


def test_an_entry_is_taken_whole():
    with build(from_file("cartpole")) as (config, learner):
        model = learner.model
    assert (config.steps, model.n_envs, model.learning_rate) == (128, 2, 3e-4)
    assert (learner.normalizer.norm_obs, learner.normalizer.norm_reward) == (True, True)
    assert str(model.policy.mlp_extractor.policy_net[0]).startswith(
        "Linear(in_features=12, out_features=8"
    )
    env = config.env.make()
    env.reset(seed=0)
    assert env.step(0)[1:] == (0, False, False, {"env_steps": 2})


def test_atari_and_other_environments_get_their_own_entries():
    game, other = from_file("PongNoFrameskip-v4"), from_file("Acrobot-v1")
    assert (game.steps, game.env.family, game.env.args["noop_max"]) == (10**7, "atari", 3)
    assert (other.steps, other.settings.normalize) == (10**4, False)


def test_the_config_that_the_zoo_saves_beside_an_agent_is_an_entry():
    saved = OrderedDict(
        gamma=0.9,
        n_timesteps=1e3,
        normalize={"norm_obs": False, "gamma": 0.9},
        policy_kwargs={"net_arch": (8, 4), "activation_fn": torch.nn.ReLU},
    )
    config = from_file("CartPole-v1", yaml.dump(saved))
    settings = config.settings
    assert (config.steps, settings.gamma) == (1000, 0.9)
    assert (settings.normalize, settings.normalize_reward) == (False, True)
    assert settings.policy_kwargs == {"net_arch": [8, 4], "activation_fn": torch.nn.ReLU}


def test_what_is_given_goes_over_the_entry():
    given = {"normalize": False, "learning_rate": 0.5, "policy_kwargs.net_arch": [4]}
    config = from_file("Pendulum-v1", steps=64, settings=given)
    settings = config.settings
    assert (config.steps, settings.normalize_reward, settings.lr_schedule) == (
        64,
        False,
        "constant",
    )
    assert settings.policy_kwargs == {"net_arch": [4], "activation_fn": torch.nn.ReLU}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{replay_buffer_class: HerReplayBuffer}", "sets replay_buffer_class"),
        ("{env_wrapper: absent.Wrapper}", "env_wrapper has absent:Wrapper"),
        ("{env_wrapper: os.system}", "--trust"),
        ("{policy_kwargs: \"dict(a=open('made', 'w'))\"}", "never run as code"),
        ("!!python/object/apply:os.mkdir [made]", "not valid YAML"),
        ("!!python/object/apply:collections.OrderedDict [3]", "not valid YAML"),
        ("{env_wrapper: !!python/name:os.system ''}", "--trust"),
        ("&loop {env_wrapper: [*loop]}", "over 10,000 values"),
    ],
)
def test_an_entry_is_refused_by_the_key_at_fault_and_never_run(entry, words):
    Path("ppo.yml").write_text(f"CartPole-v1: {entry}")
    with pytest.raises(longstride.InputError, match=words):
        longstride.train("CartPole-v1", learner="sb3:PPO", settings="ppo.yml")
    assert not Path("made").exists()


@pytest.mark.parametrize("make", [lambda: gym.make("CartPole-v1"), pictures])
def test_frames_are_stacked_as_vec_frame_stack_does(make):
    ours, theirs = longstride.StackFrames(make(), 3), VecFrameStack(DummyVecEnv([make]), 3)
    theirs.seed(0)
    np.testing.assert_equal(ours.reset(seed=0)[0], theirs.reset()[0])
    np.testing.assert_equal(ours.step(0)[0], theirs.step([0])[0][0])


def test_a_variant_with_macros_gives_up_the_box_where_the_baseline_has_gsde():
    Path("ppo.yml").write_text(FILE)
    study = {"learner": "sb3:PPO", "settings": "ppo.yml"}
    plain, held = planned("compare", envs="Pendulum-v1", macro="holds:4", **study).configs[:2]
    assert (plain.is_continuous, plain.settings.use_sde) == (True, True)
    assert (held.n_choices, held.settings.use_sde) == (6, False)
    result = longstride.train("Pendulum-v1", macro="holds:4", **study)
    action, _ = longstride.load_agent(result).predict(np.zeros(3, np.float32))
    assert action.tolist() in ([-2], [0], [2])


def test_tune_leaves_the_files_settings_alone():
    Path("ppo.yml").write_text(FILE)
    line = "tune Pendulum-v1 --learner sb3:PPO --settings ppo.yml --budget 8 --confirm 0"
    result = command_json(f"{line} --env-arg max_episode_steps=8")
    assert (result["steps"], result["tuned_settings"]) == (128, {})
    assert "--settings ppo.yml" in result["next_command"]
    assert not [each for each in result["warnings"] if "failed" in each]
