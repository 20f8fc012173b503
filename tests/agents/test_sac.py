"""Soft Actor-Critic, against autograd, Stable-Baselines3 and tasks with known answers."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import build, config_in_box, gradient_of, new_log, use_torch, varied, with_noise
from PIL import Image
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch.distributions import Normal, TanhTransform
from toys import Dial, Pictures

import longstride
from longstride.agents import sac
from longstride.agents.replay import ReplayBatch
from longstride.runtime.training import new_trainer
from longstride.runtime.trial import Workspace

pytestmark = pytest.mark.usefixtures("in_this_process")

N = 32
QUICK = {"net_arch": [32, 32], "batch_size": 32, "learning_starts": 200, "learning_rate": 5e-3}


class Aim(gym.Env):
    """Shows one of 40 states, and pays most for one action. Episodes are 8 steps."""

    def __init__(self, low=(2, -math.inf, 0), high=(10, math.inf, math.inf), is_coded=False):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))
        self.observation_space = spaces.Discrete(40) if is_coded else spaces.Box(0, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        reward = -float(np.abs(action - [8, -2.5, 3][: len(action)]).sum())
        return self.observation_space.sample(), reward, False, self.t == 8, {}


def random_batch(config, learner, seen):
    rng, n_durations = np.random.default_rng(0), len(learner.constants.log_prior)
    actions = rng.uniform(-1, 1, (N, config.n_dimensions + 1)).astype(np.float32)
    actions[:, -1] = rng.integers(n_durations, size=N)
    discounts = np.float32(0.9 * (rng.random(N) < 0.7))
    rewards = rng.standard_normal(N, np.float32)
    return ReplayBatch(seen, actions, rewards, discounts, seen[::-1].copy(), np.ones((N, 0), bool))


def reference_losses(exact, batch, noise, temperature, entropy_weights, prior):
    """Write the losses as sac.py's docstring has them, with torch's own distributions."""
    n_durations, is_squashed = len(prior), torch.tensor([True, False, False])
    weights, log_prior = torch.tensor(entropy_weights), torch.tensor(prior).log()

    def log_p_and_cost(inputs, critics, draws):
        outputs = exact.actor.body.outputs(torch.tensor(inputs))
        logits, mean, log_std = outputs.split([n_durations, 3, 3], 1)
        u = mean + log_std.exp() * torch.tensor(draws)
        jacobian = TanhTransform().log_abs_det_jacobian(u, u.tanh()) * is_squashed
        log_pi = (Normal(mean, log_std.exp()).log_prob(u) - jacobian).sum(1, keepdim=True)
        joined = torch.cat([torch.tensor(inputs), torch.where(is_squashed, u.tanh(), u)], 1)
        both = torch.stack(critics.body.outputs(joined).chunk(2, 1))
        q_values = torch.lerp(both.mean(0), both.min(0).values, exact.settings.pessimism)
        return logits.log_softmax(1), temperature * weights * log_pi - q_values

    with torch.no_grad():
        log_p, cost = log_p_and_cost(batch.next_observations, exact.targets, noise[0])
        values = -(log_p.exp() * cost).sum(1)
        target = torch.tensor(batch.rewards) + torch.tensor(batch.discounts) * values
    joined = torch.tensor(np.hstack([batch.observations, batch.actions[:, :-1]]))
    taken = torch.arange(N), torch.tensor(batch.actions[:, -1]).long()
    both = exact.critics.body.outputs(joined).chunk(2, 1)
    critic_loss = sum((each[taken] - target).square().mean() / 2 for each in both)
    log_p, cost = log_p_and_cost(batch.observations, exact.critics, noise[1])
    actor_loss = (log_p.exp() * (cost + temperature * (log_p - log_prior))).sum(1).mean()
    return critic_loss, actor_loss


@pytest.mark.parametrize("kind", ["plain", "durations", "one-hot"])
def test_the_compiled_gradients_are_autograds(kind, monkeypatch):
    settings = {"net_arch": [8, 24], "batch_size": N, "policy_delay": 1, "gamma": 0.5}
    settings["pessimism"] = 1 if kind == "plain" else 0.3
    made = config_in_box(
        lambda: Aim(is_coded=kind == "one-hot"), "sac", initial_temperature=0.7, **settings
    )
    made = varied(made, durations=4 if kind == "durations" else 1)
    weights, prior = ([1, 1.5, 1.875], [4 / 7, 2 / 7, 1 / 7]) if kind == "durations" else ([1], [1])
    noise = np.random.default_rng(1).standard_normal((1, 2, N, 3), np.float32)
    with new_trainer(made, Workspace("cpu")) as (config, learner), made.open([*range(N)]) as envs:
        assert bool(config.n_nonzero) == (kind == "one-hot")
        with_noise(learner.actor, 0.2)
        with_noise(learner.critics, 0.2)
        batch = random_batch(config, learner, envs.observations)
        packed = random_batch(config, learner, learner.normalizer.packed(envs.observations))
    state = learner.state()
    networks = learner.actor, learner.critics, learner.targets, learner.temperature
    loss, _, _ = sac.gradient_steps(*networks, packed, noise, learner.constants, 0.0)

    use_torch(monkeypatch)
    with new_trainer(made, Workspace("cpu")) as (_, exact):
        exact.load(state)
        losses = reference_losses(exact, batch, noise[0], 0.7, weights, prior)
    assert loss == pytest.approx(losses[0].item(), rel=1e-4)
    for name, reference in zip(("critics", "actor"), losses, strict=True):
        reference.backward()
        for key, expected in gradient_of(getattr(exact, name)).items():
            assert expected.any()
            found = gradient_of(getattr(learner, name))[key]
            np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-6)


def as_sb3_has_them(learner):
    """Return the weights of the actor, the critics and their targets, in SB3's order."""
    *hidden, weight, bias = learner.actor.arrays().values()
    actor = [*hidden, weight[1:3], bias[1:3], weight[3:], bias[3:]]
    return [*actor, *learner.critics.arrays().values(), *learner.targets.arrays().values()]


@pytest.mark.parametrize("engine", ["compiled", "autograd"])
def test_updates_are_stable_baselines3s(engine, monkeypatch):
    if engine == "autograd":
        use_torch(monkeypatch)

    def make():
        return Aim((2, -4), (10, 0))

    settings = {"batch_size": N, "tau": 0.2, "learning_rate": 3e-3}
    made = config_in_box(make, "sac", net_arch=[16, 16], policy_delay=1, **settings)
    model = sb3.SAC(
        "MlpPolicy",
        make(),
        gamma=0.9,
        ent_coef=f"auto_{made.settings.initial_temperature}",
        policy_kwargs={"net_arch": [16, 16]},
        buffer_size=N,
        **settings,
    )
    model.set_logger(Logger(None, []))
    theirs = [*model.policy.parameters()]
    with build(made) as (config, learner), made.open([*range(N)]) as envs:
        with_noise(learner.critics, 0.05)  # so that their targets differ
        for parameter, ours in zip(theirs, start := as_sb3_has_them(learner), strict=True):
            parameter.data.copy_(torch.tensor(ours))
        batch = random_batch(config, learner, envs.observations)
        noise = copy.deepcopy(learner.rng).standard_normal((5, 2, N, 2), np.float32)
        diagnostics = learner.update(ReplayBatch(*(np.concatenate([c] * 5) for c in batch)), 3e-3)

    draws = iter(torch.tensor(noise).flip(1).flatten(0, 1))  # SB3 draws the present action first.
    monkeypatch.setattr(Normal, "rsample", lambda self: self.loc + self.scale * next(draws))
    seen, actions, rewards, discounts, following, _ = map(torch.tensor, batch)
    dones = (discounts == 0).float()[:, None]
    samples = ReplayBufferSamples(seen, actions[:, :-1], following, dones, rewards[:, None])
    model.replay_buffer.sample = lambda *_, **__: samples
    for _ in range(5):
        model.train(1, N)

    for parameter, ours, first in zip(theirs, as_sb3_has_them(learner), start, strict=True):
        assert abs(ours - first).max() > 1e-3
        np.testing.assert_allclose(ours, parameter.data, atol=1e-4)
    assert diagnostics["temperature"] == pytest.approx(model.log_ent_coef.exp().item(), rel=1e-5)
    their_loss = model.logger.name_to_value["train/critic_loss"]
    assert diagnostics["value_loss"] == pytest.approx(their_loss, rel=1e-4)


def test_it_learns_in_a_lopsided_and_unbounded_box_and_plays_as_it_was_scored():
    result = longstride.train(Aim, learner="sac", steps=6000, settings=QUICK | {"gamma": 0.5})
    action, _ = longstride.load_agent(result).predict(np.full(3, 0.5, np.float32), None)
    assert action.tolist() == pytest.approx([8, -2.5, 3], abs=0.3)
    assert result.deployed_return > -8 * 0.6


class Patience(Dial):
    """Pays for an action that is exactly the one before, which only a long duration gives."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.received[-2:-1] == self.received[-1:]), *rest


def test_it_picks_the_duration_that_pays():
    result = longstride.train(Patience, learner="sac", steps=3000, durations=8, settings=QUICK)
    assert result.score > 6.5  # Of 7, the prior's durations earn about 4.


@pytest.mark.parametrize(
    "explore", ["ez-greedy", "switching:mode=novelty", "informed:rate=0.05", "episodic", "adaptive"]
)
def test_it_trains_with_a_repeat_durations_novelty_and_any_explorer(explore):
    settings = QUICK | {"learning_starts": 0, "exploration_fraction": 0, "novelty": 0.1}
    settings |= {"gradient_steps": 1, "train_freq": 8}
    study = {"steps": 6000, "repeat": 2, "durations": 2, "explore": explore, "settings": settings}
    result = longstride.train(
        "Pendulum-v1", learner="sac", env_args={"max_episode_steps": 50}, **study
    )
    assert 0 < result.explore_share < 0.6
    assert result.env_steps / 4 < result.decisions < result.env_steps / 2


def test_behavior_and_play_take_it():
    study = {"learner": "sac", "steps": 400, "settings": QUICK}
    explore = ["greedy", "monolithic:share=0.5", "ez-greedy:share=0.5"]
    found = longstride.behavior("toys:Dial", explore=explore, epochs=1, episodes=50, **study)
    analyses = [found.policies[name] for name in explore]
    assert [round(each["terminal_explore_share"], 1) > 0 for each in analyses] == [0, 1, 1]
    assert analyses[1]["post_explore_entropy"] == 0  # It sees one state, and so has one action.

    from longstride.deploy.play import film_agent

    trained = longstride.train("Pendulum-v1", **study)
    film = film_agent(trained.folder, None, 5, 0, None, "monolithic:share=1")
    assert Image.open(film.path).n_frames == 5


def test_it_trains_on_images():
    settings = QUICK | {"batch_size": 4, "learning_starts": 32, "gradient_steps": 1}
    result = longstride.train(lambda: Pictures(Dial()), learner="sac", steps=96, settings=settings)
    assert result.gradient_steps == 8


def test_what_it_cannot_take_is_refused_with_what_can():
    with pytest.raises(longstride.InputError, match=r"Box of float actions.*ppo"):
        longstride.train("CartPole-v1", learner="sac")
    with pytest.raises(longstride.InputError, match=r"no macros.*ppo"):
        longstride.train("Pendulum-v1", learner="sac", explore="macro:0,1")


def test_a_replay_of_one_hot_observations_goes_from_either_engine_to_the_other(monkeypatch):
    made = config_in_box(lambda: Aim(is_coded=True), "sac", net_arch=[8]).with_steps(64)
    with new_trainer(made, Workspace("cpu")) as (config, learner):
        list(learner.train(new_log(config, 64)))
    as_marks = learner.state()
    with monkeypatch.context() as patch:
        use_torch(patch)
        with new_trainer(made, Workspace("cpu")) as (_, other):
            other.load(as_marks)
            whole = other.state()
    places = as_marks["replay.observations"][:, 0].astype(int)
    assert len(set(places)) > 1
    np.testing.assert_equal(whole["replay.observations"], np.eye(40)[places])
    with new_trainer(made, Workspace("cpu")) as (_, back):
        back.load(whole)
        for name in ("replay.observations", "replay.next_observations"):
            np.testing.assert_equal(back.state()[name], as_marks[name])
