"""ppo and a2c keep a MultiDiscrete or MultiBinary space, with a categorical for each dimension."""

import contextlib
import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import gradient_of, planned, use_torch, varied, with_noise
from torch.distributions import Categorical, Normal
from toys import cartpole_in_a_box

import longstride
from longstride.agents.actor_critic import log_likelihoods
from longstride.agents.autograd import TorchNetwork
from longstride.agents.episodes import play_episodes
from longstride.agents.on_policy import actor_critic
from longstride.agents.ppo import PPO, epochs
from longstride.deploy.play import film_agent
from longstride.envs.envpool import EnvpoolBatch
from longstride.envs.preprocessing import Preprocessing
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace

pytestmark = pytest.mark.usefixtures("in_this_process")

QUIET = {"workers": 1, "progress": False}
DIALS = spaces.MultiDiscrete([[3, 2], [4, 5]], np.int32, start=[[-1, 0], [7, 2]])
TARGETS = np.array([[[-1, 1], [10, 3]], [[1, 0], [8, 5]]])


class Dials(gym.Env):
    """A step pays the share of dials that match the observed target. A whole episode can earn 8.

    The last dial's top value is forbidden at odd steps.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space, max_steps = spaces.Discrete(2), DIALS, 8

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.steps = int(self.np_random.integers(2)), 0
        return self.target, self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not (self.steps % 2 and action[1, 1] == 6)
        self.steps += 1
        reward = (action == TARGETS[self.target]).mean()
        return self.target, reward, False, self.steps == 8, self.info()

    def info(self):
        last = np.int8([1, 1, 1, 1, self.steps % 2 == 0])
        first_row = np.ones(3, np.int8), np.ones(2, np.int8)
        return {"action_mask": (first_row, (np.ones(4, np.int8), last))}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Keyboard(gym.Env):
    """It has more buttons than any codebook has room for."""

    observation_space, action_space = spaces.Discrete(1), spaces.MultiBinary(1001)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(action.mean()), True, False, {}


def config_for(env, learner="ppo", steps=1000, settings=None, **more):
    plan = planned("train", env=env, learner=learner, steps=steps, settings=settings or {}, **more)
    return plan.configs[0]


def deployed_return(config):
    return RunSpec(config).run(Workspace()).measures.deployed_return


@pytest.mark.parametrize(
    ("learner", "more"),
    [("a2c", {}), ("ppo", {"repeat": 2}), ("ppo", {"durations": 4, "explore": "persistent"})],
)
def test_every_dial_is_learnt_and_no_forbidden_value_is_sent(learner, more):
    assert deployed_return(config_for(Dials, learner, 8000, **more)) == 8


def test_the_torch_engine_learns_the_dials_too(monkeypatch):
    use_torch(monkeypatch)
    assert deployed_return(config_for(Dials, steps=4000, settings={"n_epochs": 4})) == 8


@pytest.mark.parametrize("env", [Dials, cartpole_in_a_box, "CartPole-v1"])
@pytest.mark.parametrize("durations", [1, 4])
def test_ppos_gradient_is_autograds_with_and_without_durations(env, durations):
    settings = {
        "ent_coef": 0.3,
        "vf_coef": 0.7,
        "net_arch": [8],
        "n_steps": 8,
        "max_grad_norm": 1e9,
    }
    config = config_for(env, settings=settings, durations=durations)
    learner, exact = PPO(config), TorchNetwork(config, actor_critic(config))
    with_noise(network := learner.network, 0.3)
    exact.load(network.arrays())
    with config.open(list(range(16))) as executor:
        rollout = learner.collect(executor, config.new_log())
    samples, inputs = learner.samples(rollout), np.concatenate(rollout.inputs)
    rows = np.arange(len(inputs))
    old = log_likelihoods(network.predict(inputs), samples, rows)
    old += np.random.default_rng(0).normal(0, 0.2, len(rows))
    bounds = np.array([[0, len(rows)]])
    epochs(network, inputs, samples, old, rows[None], bounds, learner.coefficients, 0.1, 0.0)

    # Each categorical's prior, as the weight of each of its values.
    by_duration = [[1, 1 / 2, 1 / 4]] if durations > 1 else []
    priors = {
        Dials: [[1] * 3, [1] * 2, [1] * 4, [1] * 5, *by_duration],
        cartpole_in_a_box: by_duration,
        "CartPole-v1": [np.repeat(by_duration or [1], 2).tolist()],
    }[env]
    masks, choices, continuous, advantages, returns, _ = map(torch.tensor, samples)
    sizes, n = [len(prior) for prior in priors], continuous.shape[1]
    outputs = exact.forward(exact.to_device(inputs), rows)[1].outputs
    *logits, means, values, log_stds = outputs.split([*sizes, n, 1, n], 1)
    normal = Normal(means, log_stds.exp())
    logs, entropies = normal.log_prob(continuous).sum(1), normal.entropy().sum(1)
    for i, prior in enumerate(priors):
        softmax = Categorical(logits=logits[i].masked_fill(~masks.split(sizes, 1)[i], -1e8))
        logs = logs + softmax.log_prob(choices[:, i])
        entropies = entropies + softmax.entropy() + softmax.probs @ torch.Tensor(prior).log()
    advantages = (advantages - advantages.mean()) / advantages.std()
    ratios = (logs - torch.tensor(old)).exp()
    objective = torch.minimum(ratios * advantages, ratios.clamp(0.9, 1.1) * advantages)
    (-objective + 0.7 * (values[:, 0] - returns) ** 2 - 0.3 * entropies).mean().backward()
    assert masks.all() == (env is not Dials)
    for name, expected in gradient_of(exact).items():
        assert expected.any()
        np.testing.assert_allclose(gradient_of(network)[name], expected, rtol=1e-3, atol=1e-5)


def test_macros_actions_demos_and_other_learners_still_get_a_codebook(tmp_path):
    assert not config_for(Dials).env.preprocessing.codebook
    for more in ({"macro": "holds:2"}, {"actions": 2}, {"learner": "dqn"}):
        assert config_for(Dials, **more).env.preprocessing.codebook
    (tmp_path / "demos.csv").write_text("episode,action\n0,MID\n0,MID\n0,D0_1\n")
    assert planned("tune", env=Dials, demos="demos.csv").configs[0].env.preprocessing.codebook


def test_a_space_too_large_for_a_codebook_trains_whole_and_other_learners_refuse_it():
    result = longstride.train(Keyboard, learner="a2c", steps=160, **QUIET)
    agent = longstride.load_agent(result)
    assert agent.action_space == Keyboard.action_space
    assert Keyboard.action_space.contains(agent.predict(0)[0])
    with pytest.raises(longstride.InputError, match="ppo and a2c need no codebook"):
        config_for(Keyboard, "dqn")


def test_the_loaded_agent_plays_as_it_was_scored_and_can_be_filmed():
    result = longstride.train(Dials, learner="ppo", steps=6000, durations=4, **QUIET)
    agent, env, state, total = longstride.load_agent(result), Dials(), None, 0
    observation, info = env.reset(seed=0)
    for _ in range(8):
        action, state = agent.predict(observation, state, action_masks=info["action_mask"])
        observation, reward, _, _, info = env.step(action)
        total += reward
    assert total == result.deployed_return == 8
    assert film_agent(result.folder, None, 100, 0, None, trust=True).score == 8
    with pytest.raises(longstride.InputError, match="needs 14: one for each value"):
        agent.predict(0, action_masks=[1, 1, 1, 1])
    with pytest.raises(longstride.InputError, match="no choices for an explorer"):
        film_agent(result.folder, None, 100, 0, None, "monolithic", trust=True)


@pytest.mark.parametrize("variant", [{"repeat": 3}, {"repeat": 2, "durations": 4}])
def test_wrap_plays_a_decision_as_training_does(variant):
    config = varied(config_for(Dials), **variant)
    episodes = play_episodes(config, PPO(config).policy, 16)
    env, categoricals = longstride.wrap(Dials(), variant), config.env.layout.categoricals
    lengths = set()
    for each in episodes:
        env.reset(seed=each.seed)
        for indices, reward, steps in zip(each.actions, each.rewards, each.durations, strict=True):
            indices = np.array(indices)
            action = indices if "durations" in variant else categoricals.actions(indices)[0]
            assert env.action_space.contains(action)
            _, earned, _, _, info = env.step(action)
            assert (earned, info["env_steps"]) == (reward, steps)
            assert len(env.action_masks()) == config.n_choices
            lengths.add(steps)
    assert {1, 2} <= lengths  # Masks cut some holds short, and not others.


def test_envpool_is_sent_members_of_the_space(monkeypatch):
    sent = []
    env = config_for("envpool:CartPole-v1").env
    layout = dataclasses.replace(env.layout, categoricals=config_for(Dials).layout.categoricals)
    with contextlib.closing(EnvpoolBatch(env.maker(), Preprocessing(), layout, [0], 1)) as batch:
        outcome = np.zeros(1), np.zeros(1, int)
        monkeypatch.setattr(batch._pool, "step", lambda _, actions: sent.append(actions) or outcome)
        batch.step(np.array([0]), np.array([[0, 1, 3, 1]]))
    assert (sent[0] == TARGETS[:1]).all()
