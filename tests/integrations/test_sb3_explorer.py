"""Our explorers under Stable-Baselines3's DQN."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from helpers import planned, run_trial
from sb3_contrib import QRDQN
from toys import Script

import longstride
from longstride.exploration.bandit import Bandit
from longstride.learners import LEARNERS

IDLE = {"learning_starts": 0, "train_freq": 10_000}  # so that it only acts


def long_script():
    return Script([1] * 500)


@pytest.mark.parametrize("algorithm", [sb3.DQN, QRDQN])
def test_a_users_model_takes_and_stores_the_explorers_actions(algorithm):
    env = Script([1] * 4)
    model = algorithm("MlpPolicy", env, buffer_size=100, seed=0, **IDLE)
    names = env.get_action_meanings()
    longstride.add_explorer(model, "macro:share=1", macro="RIGHT,LEFT,FIRE", action_names=names)
    model.learn(8, lambda *_: len(env.received) < 9)
    assert env.received[:8] == [2, 0, 1, 2] * 2  # an episode's end cuts the macro short
    assert model.replay_buffer.actions[:8].ravel().tolist() == env.received[:8]


def test_the_model_is_saved_as_a_plain_one():
    model = sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=100, seed=0, learning_starts=10)
    longstride.add_explorer(model, "informed").learn(40).save("agent")
    loaded = sb3.DQN.load("agent")
    assert (loaded.num_timesteps, hasattr(loaded, "exploration")) == (40, False)
    with pytest.raises(longstride.InputError, match="no environment"):
        longstride.add_explorer(loaded, "switching")
    with pytest.raises(longstride.InputError, match="DQN or QRDQN model, not A2C"):
        longstride.add_explorer(sb3.A2C("MlpPolicy", "CartPole-v1"), "switching")


def test_a_bandit_is_told_raw_returns(monkeypatch):
    told = []
    monkeypatch.setattr(Bandit, "update", lambda self, arm, score: told.append(score))
    explore = "switching:bandit=rate,arms=[0.1,0.01]"
    run_trial(lambda: Script([5, 5, -1]), "sb3:DQN", 10, explore=explore, clip_rewards=True, **IDLE)
    assert told == [9] * 3


@pytest.mark.parametrize(
    ("learner", "settings", "share"),
    [
        # From 1 to 0.2 over half the budget, and then 0.2.
        ("sb3:DQN", {"exploration_fraction": 0.5, "exploration_final_eps": 0.2}, 0.4),
        ("sb3:DQN", {"exploration_initial_eps": 0.05, "learning_starts": 1000}, 0.25 + 0.0375),
        ("sb3:QRDQN", {"exploration_final_eps": 0.3, "pace": "step"}, 0.3),
    ],
)
def test_a_blind_explorers_share_follows_epsilon(learner, settings, share):
    settings = IDLE | {"n_envs": 8} | settings
    result = run_trial(long_script, learner, 4000, explore="monolithic", **settings)
    assert result["explore_share"] == pytest.approx(share, abs=0.025)


def test_without_an_explorer_sb3s_own_epsilon_greedy_stays():
    takers = {name: kind.default_explorer for name, kind in LEARNERS.items() if kind.takes_explorer}
    without = dict.fromkeys(["sac", "sb3:DQN", "sb3:QRDQN"])
    assert takers == {"dqn": "monolithic", "q": "monolithic", **without}
    [(config, _)] = planned("train", env="maze", learner="sb3:DQN").workload
    assert config.explorer is None
    with pytest.raises(longstride.InputError, match="Use dqn, sac, q, sb3:DQN or sb3:QRDQN"):
        planned("train", env="maze", learner="sb3:PPO", explore="switching")


class Cluttered(gym.Wrapper):
    """Its `info` has keys that Stable-Baselines3 reads, and a value that can't be copied."""

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"episode": 3, "is_success": "no", "steps": (t for t in np.arange(3))}


@pytest.mark.parametrize("learner", ["sb3:A2C", "sb3:DQN"])
def test_the_environments_own_info_is_kept_from_sb3(learner):
    assert run_trial(lambda: Cluttered(Script()), learner, 60)["score"] == 3
