"""The RL Zoo's spellings of settings."""

import re

import pytest
import torch
from helpers import build, new_log, planned, training_of
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from toys import Script

import longstride
from longstride.runtime.stored import restore_training, stored_training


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
    first, second = (
        stored_training(training_of("maze", learner, **each)) for each in (theirs, ours)
    )
    assert repr(first) == repr(second)
    assert first != stored_training(training_of("maze", learner))


@pytest.mark.parametrize("value", ["lin_0.2", lambda remaining: 0.2 * remaining])
def test_a_clip_range_falls_over_the_budget(value):
    made = training_of(Script, "sb3:PPO", n_steps=64, n_epochs=1, clip_range=value)
    with build(made) as (training, learner):
        list(learner.train(new_log(training, 80)))
    assert learner.model.logger.name_to_value["train/clip_range"] == pytest.approx(0.2 * 16 / 80)


def test_a_falling_clip_range_is_read_back_from_a_run_folder():
    made = training_of("maze", "sb3:PPO", clip_range_vf="lin_0.2")
    stored = stored_training(made)
    assert restore_training(stored, made.env).settings == made.settings


@pytest.mark.parametrize(
    ("learner", "settings", "words"),
    [
        ("sb3:PPO", {"n_timesteps": 1e5}, "--steps"),
        ("ppo", {"ppo.n_timesteps": 1e5}, "--steps"),
        ("sb3:PPO", {"env_wrapper": "a.B"}, "--wrapper"),
        ("sb3:PPO", {"frame_stack": 4}, "FrameStackObservation"),
        ("ppo", {"policy_kwargs": {"net_arch": [8]}}, "take net_arch"),
        ("ppo", {"clip_range": "lin_0.2"}, "use sb3:PPO"),
        ("sb3:PPO", {"clip_range": "lin_0"}, "a positive number"),
        ("sb3:PPO", {"use_sde": True}, "needs a Box"),
        ("sb3:PPO", {"learning_rate": "lin_1", "lr_schedule": "constant"}, "lr_schedule=linear"),
        ("sb3:DQN", {"train_freq": [1, "episode"]}, "gradient_steps=-1"),
        ("sb3:A2C", {"normalize": {"clip_obs": 5}}, "not clip_obs"),
        ("sb3:A2C", {"policy_kwargs": "dict(net_arch=open('x'))"}, "never run as code"),
    ],
)
def test_what_has_another_name_here_is_refused_with_that_name(learner, settings, words):
    with pytest.raises(longstride.InputError, match=re.escape(words)):
        planned("train", env="maze", learner=learner, settings=settings)
