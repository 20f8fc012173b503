import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from helpers import build, config_of, new_log
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Match, Script

from longstride.agents.normalization import Normalizer
from longstride.exploration.settings import parse_explorer

BOTH = {"normalize": True, "normalize_reward": True}


def test_observations_and_rewards_are_those_of_vec_normalize():
    def make():
        return Script([3, -1, 20, 0, 5])

    config = config_of(make, n_envs=2, gamma=0.9, **BOTH)
    ours, theirs = Normalizer(config), VecNormalize(DummyVecEnv([make] * 2), gamma=0.9)
    theirs.obs_rms.count = theirs.ret_rms.count = 1e-30  # Ours have no prior.
    theirs.reset()
    with config.open([0, 1]) as executor:
        ours.count_observations(executor.observations)
        for _ in range(12):
            step = executor.step(np.zeros(2, int))
            scaled = ours.count_rewards(step.rewards[None], step.discounts[None], step.ends[None])
            ours.count_observations(executor.observations)
            seen, rewards, _, _ = theirs.step(np.zeros(2, int))
            assert ours.inputs(executor.observations) == pytest.approx(seen, abs=1e-5)
            assert scaled[0] == pytest.approx(rewards, rel=1e-5)


def badly_scaled():
    cues = [np.float32([1000]), np.float32([1000.1])]
    return TransformReward(Match(spaces.Box(0, 2000, (1,)), cues), lambda reward: 500 * reward)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_badly_scaled_task_is_learnt_scored_raw_and_played_with_frozen_statistics(name):
    config = config_of(badly_scaled, name, 4000, gamma=0, **BOTH)
    explorer = parse_explorer("monolithic", ()) if name == "dqn" else None
    cues = np.float32([[1000], [1000.1]])
    with build(config, explorer=explorer) as (_, learner):
        list(learner.train(log := new_log(config, 4000)))
        distribution, values, _ = learner.policy.predict(cues)
    assert 3.5 * 500 < log.score("final") <= 4 * 500
    assert distribution.mode().tolist() == [0, 1]
    assert values == pytest.approx([500, 500], rel=0.3)
    for saved in (learner.weights(), learner.state()):
        with build(config, seed=1) as (_, loaded):
            loaded.load(saved)
            loaded.policy.predict(cues * 9)
            assert loaded.policy.predict(cues).values == pytest.approx(values)
