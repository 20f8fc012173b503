"""`behavior --policy`, on the files that Stable-Baselines3 and the RL Zoo leave."""

import base64
import json
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import planned, saved_agents_returns
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Match

import longstride
from longstride.integrations.sb3_saved import open_model
from longstride.studies.notes import start_lines

pytestmark = pytest.mark.usefixtures("in_this_process")


def far_cues():
    return Match(spaces.Box(0, 200, (1,)), np.array([[100], [102]], np.float32))


def save_agent(model="agent", statistics="statistics.pkl"):
    """It takes action 1 where it sees more than 0, so it is right only with its statistics."""
    envs = VecNormalize(DummyVecEnv([far_cues]))
    agent = sb3.A2C("MlpPolicy", envs, seed=0, policy_kwargs={"net_arch": []}).learn(50)
    agent.policy.action_net.load_state_dict(
        {"weight": torch.tensor([[-1.0], [1.0]]), "bias": torch.zeros(2)}
    )
    agent.save(model)
    Path(statistics).parent.mkdir(exist_ok=True)
    envs.save(statistics)


def test_statistics_are_applied_and_their_lack_is_refused():
    save_agent()
    assert saved_agents_returns(far_cues, "agent", "statistics.pkl").min() == 4
    with pytest.raises(longstride.InputError, match=r"--vec-normalize.*--raw-observations"):
        saved_agents_returns(far_cues, "agent")


@pytest.mark.parametrize(
    ("model", "statistics"),
    [
        ("Env-v1", "Env-v1/vecnormalize.pkl"),
        ("ppo-Env-v1", "vec_normalize.pkl"),
        ("rl_model_50_steps", "rl_model_vecnormalize_50_steps.pkl"),
    ],
)
def test_statistics_beside_the_model_are_found(model, statistics):
    def identity(**given):
        return planned("behavior", envs=far_cues, **given).identity.fixed

    save_agent(model, statistics)
    assert identity(policy=model) == identity(policy=model, vec_normalize=statistics)
    said = start_lines(planned("behavior", envs=far_cues, policy=model))[-1]
    assert said == f"{model}.zip plays, with observations normalised by {statistics}."
    sb3.A2C("MlpPolicy", far_cues()).learn(5).save(model)  # which never saw them
    assert "vec_normalize" not in identity(policy=model)


def test_files_that_are_not_the_models_statistics_are_refused():
    save_agent()
    sb3.A2C("MlpPolicy", "CartPole-v1").save("other")
    sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=1).save("in a box")
    Path("path.pkl").write_bytes(pickle.dumps(Path()))
    for given, words in [
        ({"policy": "other", "vec_normalize": "statistics.pkl"}, "has statistics of Box"),
        ({"policy": "agent", "vec_normalize": "path.pkl"}, "no space or statistic"),
        ({"policy": "agent", "vec_normalize": "missing.pkl"}, "No such file"),
        ({"vec_normalize": "statistics.pkl"}, "needs policy"),
        ({"policy": "in a box"}, "TD3Policy. An explorer needs .* discrete actions"),
    ]:
        with pytest.raises(longstride.InputError, match=words):
            planned("behavior", envs=far_cues, **given)


def test_a_model_sees_observations_as_it_did_in_training():
    def codes():
        space = spaces.Box(0, 5, (2, 2), np.int64)  # which our learners would get one-hot
        return Match(space, np.arange(2).repeat(4).reshape(2, 2, 2))

    sb3.A2C("MlpPolicy", codes()).save("agent")
    [(config, _)] = planned("behavior", envs=codes, policy="agent").evaluation
    assert np.prod(config.env.layout.shape) == 4


def from_gym(name, **attributes):
    """A space as gym 0.18 pickled it."""
    module = types.ModuleType(f"gym.spaces.{name.lower()}")
    kind = type(name, (), {"__module__": module.__name__})
    setattr(module, name, kind)
    vars(space := kind()).update(attributes, _np_random=np.random.RandomState(0))
    with pytest.MonkeyPatch.context() as patch:
        for each in ("gym", module.__name__):
            patch.setitem(sys.modules, each, module)
        return {":type:": str(kind), ":serialized:": base64.b64encode(pickle.dumps(space)).decode()}


def test_an_agent_from_the_days_of_gym_plays():
    save_agent()
    with zipfile.ZipFile("agent.zip") as new, zipfile.ZipFile("old.zip", "w") as old:
        low, high = np.array([[0], [200]], np.float32)
        bytecode = {":type:": "<class 'function'>", ":serialized:": "of another Python"}
        data = json.loads(new.read("data")) | {
            "observation_space": from_gym("Box", dtype=low.dtype, shape=(1,), low=low, high=high),
            "action_space": from_gym("Discrete", n=2, shape=(), dtype=np.dtype(np.int64)),
            **dict.fromkeys(["learning_rate", "lr_schedule", "clip_range"], bytecode),
        }
        old.writestr("data", json.dumps(data))
        for name in set(new.namelist()) - {"data"}:
            old.writestr(name, new.read(name))
    assert open_model(Path("old.zip").read_bytes()).model.action_space == spaces.Discrete(2)
    files = {"policy": "old", "vec_normalize": "statistics.pkl"}
    result = longstride.behavior(far_cues, **files, explore="greedy", episodes=10, workers=1)
    assert result.policies["greedy"]["mean_return"] == 4
