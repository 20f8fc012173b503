import inspect

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import torch
from gymnasium import spaces
from helpers import build, config_of, new_log, planned, run_trial, saved_agents_returns

import longstride
from longstride.agents.episodes import play_episodes
from longstride.learners import LEARNERS


class OneAllowed(gym.Env):
    """Allows the actions 0, 1 and 2 in turn, pays 1 for the allowed one, and shows nothing."""

    action_space, observation_space = spaces.Discrete(3), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"action_mask": np.arange(3) == 0}

    def step(self, action):
        reward, self.t = float(action == self.t % 3), self.t + 1
        return 0, reward, self.t == 6, False, {"action_mask": np.arange(3) == self.t % 3}


class Recall(gym.Env):
    """Shows a cue, hides it, and then pays 1 for the action of its number."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2, float(self.t == 2 and action == self.cue), self.t == 2, False, {}


@pytest.mark.parametrize("name", ["MaskablePPO", "RecurrentPPO", "QRDQN"])
def test_defaults_are_sb3_contribs_own(name):
    theirs = inspect.signature(getattr(sb3_contrib, name)).parameters
    ours = dict(LEARNERS[f"sb3:{name}"].settings())
    shared = ours.keys() & theirs.keys() - {"policy", "policy_kwargs"}
    assert len(shared) >= 13
    assert {key: ours[key] for key in shared} == {key: theirs[key].default for key in shared}


@pytest.mark.parametrize("pace", ["decision", "step"])
def test_maskable_ppo_keeps_to_the_masks_also_inside_a_macro(pace):
    settings = {"n_steps": 64, "n_epochs": 1, "pace": pace}
    result = run_trial(OneAllowed, "sb3:MaskablePPO", 120, ((0, 1, 1),), **settings)
    assert result["score"] == 6
    assert result["macro_share"] > 0.1


def test_maskable_ppo_can_do_without_masks():
    assert run_trial(OneAllowed, "sb3:MaskablePPO", 240, action_masks=False)["score"] < 3
    assert run_trial(Recall, "sb3:MaskablePPO", 20)["episodes"] == 10


def test_maskable_ppo_refuses_a_minibatch_of_one_which_would_make_its_weights_nan():
    with pytest.raises(longstride.InputError, match="minibatch of one"):
        config_of(OneAllowed, "sb3:MaskablePPO", n_steps=65)


def test_a_saved_maskable_ppo_plays_with_masks():
    sb3_contrib.MaskablePPO("MlpPolicy", OneAllowed()).save("agent")
    assert saved_agents_returns(OneAllowed, "agent", explore="monolithic").min() == 6


def test_recurrent_ppo_learns_to_remember_and_plays_with_its_memory():
    settings = {"n_envs": 8, "n_steps": 8, "n_epochs": 4, "learning_rate": 0.01}
    kwargs = {"lstm_hidden_size": 16, "net_arch": []}
    made = config_of(Recall, "sb3:RecurrentPPO", policy_kwargs=kwargs, **settings)
    with build(made) as (config, learner):
        list(learner.train(new_log(config, 1500)))
        played = play_episodes(config, learner.policy, 64)
    assert np.mean([sum(each.rewards) for each in played]) > 0.9  # 0.5 without a memory

    learner.model.save("agent")
    assert saved_agents_returns(Recall, "agent").min() == 1


def test_a_recurrent_policy_gives_what_sb3_contrib_gives():
    kwargs = {"lstm_hidden_size": 5, "n_lstm_layers": 2}
    with build(config_of(Recall, "sb3:RecurrentPPO", policy_kwargs=kwargs)) as (_, learner):
        policy, memories = learner.model.policy, learner.policy.blank_memory(3)
    states, starts = (torch.zeros(2, 3, 5),) * 2, torch.zeros(3)
    for seen in np.array([[0, 1, 2], [2, 2, 0], [1, 0, 0]]):
        [logits], _, memories = learner.policy.predict(seen, memory=memories)
        with torch.no_grad():
            theirs, states = policy.get_distribution(torch.tensor(seen), states, starts)
        np.testing.assert_array_equal(logits, theirs.distribution.logits)


def test_recurrent_ppo_refuses_to_be_paced_by_step():
    with pytest.raises(longstride.InputError, match="whole sequences"):
        planned("train", env="maze", learner="sb3:RecurrentPPO", settings={"pace": "step"})


def test_qrdqn_plays_the_choices_that_sb3_contrib_predicts():
    seen = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    with build(config_of("CartPole-v1", "sb3:QRDQN")) as (_, learner):
        choices = learner.policy.predict(seen).distribution.mode()
    assert 0 < choices.mean() < 1
    np.testing.assert_array_equal(choices, learner.model.predict(seen, deterministic=True)[0])
