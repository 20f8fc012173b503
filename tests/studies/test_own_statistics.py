"""A saved agent gets the statistics that were saved with it, and no others."""

from pathlib import Path

import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import longstride
from longstride.experiments.behavior.saved_agent import read_agent


def train(algorithm, name, statistics=None, seed=0, callback=None):
    envs = make_vec_env("CartPole-v1", 2, seed=seed)
    envs = VecNormalize(envs) if statistics else envs
    small = {"buffer_size": 100, "learning_starts": 200} if algorithm is sb3.DQN else {}
    model = algorithm("MlpPolicy", envs, seed=seed, policy_kwargs={"net_arch": []}, **small)
    model.learn(120, callback).save(name)
    if statistics:
        Path(statistics).parent.mkdir(exist_ok=True)
        envs.save(statistics)
    return envs


def found(name, is_raw=False):
    path = read_agent(Path(name), None, is_raw=is_raw, trust=False).statistics_path
    return path and path.as_posix()


@pytest.mark.parametrize("algorithm", [sb3.A2C, sb3.DQN])
def test_another_seeds_statistics_are_passed_over_or_refused(algorithm):
    train(algorithm, "agent", "vec_normalize.pkl")
    train(algorithm, "other", "agent/vecnormalize.pkl", seed=1)
    assert found("agent") == "vec_normalize.pkl"
    with pytest.raises(longstride.InputError, match=r"vec_normalize.pkl wasn't saved with other"):
        found("other")
    assert found("other", is_raw=True) is None


def test_an_agent_of_raw_observations_takes_no_statistics():
    train(sb3.A2C, "a2c")
    train(sb3.DQN, "dqn")
    assert found("dqn") is None
    train(sb3.DQN, "other", "vecnormalize.pkl")
    assert found("a2c") is None
    with pytest.raises(longstride.InputError, match=r"vecnormalize.pkl.*--raw-observations"):
        found("dqn")


@pytest.mark.parametrize("algorithm", [sb3.A2C, sb3.DQN])
def test_checkpoints_and_models_that_were_saved_again_find_theirs(algorithm):
    saving = CheckpointCallback(50, ".", "m", save_vecnormalize=True)
    envs = train(algorithm, "agent", "vec_normalize.pkl", callback=saving)
    assert found("m_100_steps") == "m_vecnormalize_100_steps.pkl"
    algorithm.load("agent", envs).save("published")
    assert found("published") == "vec_normalize.pkl"
    train(algorithm, "other", "m_vecnormalize_100_steps.pkl", seed=1)
    with pytest.raises(longstride.InputError, match="another agent's"):
        found("m_100_steps")
