"""`train.py` runs as it is, in a new process and another folder."""

import dataclasses
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import VecNormalize

import longstride
from longstride.dispatch import plan_of
from longstride.studies.settings import TuneStudy, checked

pytestmark = pytest.mark.usefixtures("in_this_process")

FLOATS = """
import gymnasium as gym, numpy as np

class Floats(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (9, 9, 1))
    action_space = gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((9, 9, 1), np.float32), {}

    def step(self, action):
        assert action in (1, 2)
        return np.ones((9, 9, 1), np.float32), 5.0, False, False, {}

gym.register("Floats-v0", Floats, max_episode_steps=10)
"""
SHORT = {"env_args": {"max_episode_steps": 10}}
SB3_PPO = {"learner": "sb3:PPO", "settings": {"n_steps": 32, "batch_size": 32, "n_epochs": 1}}


def handed_over(env, variant, **study):
    """Tune for a moment, and write the files as if `variant` had won."""
    study |= {"steps": 256, "budget": 2, "confirm": 0}
    result = longstride.tune(env, **study, workers=1, out="tuned", progress=False)
    won = dataclasses.replace(result, variant=variant, advice="use" if variant else "keep-plain")
    for name, text in (
        plan_of(*checked(TuneStudy, {"env": env, **study}, "key")).outputs(won).items()
    ):
        Path("tuned", name).write_text(text)
    return str(Path("tuned/train.py").resolve())


@pytest.fixture
def own_module(monkeypatch):
    Path("floats.py").write_text(FLOATS)
    monkeypatch.syspath_prepend(".")
    yield
    gym.registry.pop("Floats-v0", None)


@pytest.mark.parametrize(
    ("env", "variant", "study"),
    [
        ("floats:Floats-v0", {"repeat": 2}, {}),
        ("floats:Floats-v0", {"repeat": 2}, SB3_PPO),
        ("MiniGrid-Empty-5x5-v0", {"macro": "forward*2"}, SB3_PPO | SHORT),
        ("envpool:Acrobot-v1", {"macro": "holds:4"}, SB3_PPO | SHORT),
    ],
)
@pytest.mark.usefixtures("own_module")
def test_the_script_runs_in_a_new_process(env, variant, study):
    script = handed_over(env, variant, **study)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_our_learners_script_trains_the_advised_agent():
    study = {"settings": {"gamma": 0.9, "n_envs": 4}, "actions": 5, **SHORT}
    names = runpy.run_path(handed_over("Pendulum-v1", {"macro": "0*3"}, **study))
    played = set(names["agent"].predict(np.eye(3, dtype=np.float32))[0].flat)
    assert played <= {-2, -1, 0, 1, 2}
    assert '"gamma": 0.9' in (names["result"].folder / "study.json").read_text()
    assert names["STEPS"] == 256


def test_a_script_of_stable_baselines3_has_all_that_was_confirmed():
    settings = {"normalize": True, "learning_rate": "lin_0.002", "learning_starts": 200}
    settings |= {"noise_type": "normal", "noise_std": 0.3, "batch_size": 8}
    settings |= {"policy_kwargs": {"net_arch": [7], "activation_fn": torch.nn.ELU}}
    variant = {"repeat": 2, "settings": {"pace": "step"}}
    script = handed_over("Pendulum-v1", variant, learner="sb3:TD3", settings=settings, **SHORT)
    model = runpy.run_path(script)["model"]
    assert isinstance(model.env, VecNormalize)
    assert [model.lr_schedule(left) for left in (1, 0.5)] == pytest.approx([0.002, 0.001])
    assert (model.policy.net_arch, model.policy.activation_fn) == ([7], torch.nn.ELU)
    assert model.action_noise._sigma == [0.3]
    assert (model.num_timesteps, model.replay_buffer.size(), model._n_updates) == (256, 128, 55)


@pytest.mark.usefixtures("own_module")
def test_its_monitor_logs_raw_returns():
    settings = SB3_PPO["settings"] | {"clip_rewards": True, "normalize_reward": True}
    script = handed_over("floats:Floats-v0", {"repeat": 2}, learner="sb3:PPO", settings=settings)
    assert {each["r"] for each in runpy.run_path(script)["model"].ep_info_buffer} == {50}


def normalized():
    return gym.wrappers.NormalizeReward(gym.make("MountainCar-v0", max_episode_steps=10))


def test_its_monitor_logs_raw_returns_beneath_the_users_own_normaliser():
    model = runpy.run_path(handed_over(normalized, {"macro": "0*3"}, **SB3_PPO))["model"]
    assert {each["r"] for each in model.ep_info_buffer} == {-10}
    assert (model.rollout_buffer.rewards % 1).any()


def test_the_recipe_has_its_arguments_however_the_environment_is_spelt():
    handed_over("MountainCar", {}, **SHORT)
    result = longstride.train("mountaincar", variant="tuned", workers=1, progress=False)
    assert result.score == -10
