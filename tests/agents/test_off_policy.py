import contextlib
import itertools
import sys

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import build, config_of, gradient_of, new_log, run_trial, use_torch, with_noise
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from toys import Script, pictures, short_cartpole

import longstride
from longstride.agents import dqn
from longstride.agents.off_policy import experiences
from longstride.agents.replay import Replay
from longstride.exploration.settings import EXPLORERS, parse_explorer

RANDOM = parse_explorer("monolithic:rate=1", ())


def random_experience(config, count):
    stream = experiences(config, new_log(config), None, warm_up_steps=10**9)
    with contextlib.closing(stream):
        return list(itertools.islice(stream, count))


def one_batch(config):
    replay = Replay(32, config)
    for experience in random_experience(config, 32):
        replay.add(*experience, experience.outcome.next_observations)
    return replay.take(np.arange(32))


@pytest.mark.parametrize("path", ["compiled", "autograd", "cnn"])
def test_the_gradient_is_stable_baselines3s(path, monkeypatch):
    if path == "autograd":
        use_torch(monkeypatch)
    make = pictures if path == "cnn" else short_cartpole
    made = config_of(make, "dqn", n_envs=1, net_arch=[64, 64], normalize=False, n_step=1)
    with build(made, (), 0, RANDOM) as (config, learner):
        with_noise(learner.network, 0.02)  # so that the target network differs
        batch = one_batch(config)
        model = sb3.DQN("CnnPolicy" if path == "cnn" else "MlpPolicy", make(), buffer_size=32)
        model.set_logger(Logger(None, []))
        for ours, theirs in [(learner.network, model.q_net), (learner.target, model.q_net_target)]:
            for mine, other in zip(ours.arrays().values(), theirs.parameters(), strict=True):
                other.data.copy_(torch.tensor(mine))
        tensors = batch._make(None if part is None else torch.tensor(part) for part in batch)
        dones = (tensors.discounts == 0).float()
        assert 0 < dones.sum() < 32
        model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(
            tensors.observations,
            tensors.actions[:, None],
            tensors.next_observations,
            dones[:, None],
            tensors.rewards[:, None],
        )
        model.train(1, 32)
        learner.update(batch, 0.0)
    gradients = gradient_of(learner.network).values()
    for mine, other in zip(gradients, model.q_net.parameters(), strict=True):
        np.testing.assert_allclose(mine, other.grad, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("double", "target"), [(False, 1 + 0.5 * 9), (True, 1 + 0.5 * 2)])
def test_double_dqn_takes_the_target_networks_value_of_the_online_networks_choice(double, target):
    made = config_of(
        lambda: Script([1] * 99), "dqn", n_envs=1, net_arch=[], gamma=0.5, double_q=double, n_step=1
    )
    with build(made, (), 0, RANDOM) as (config, learner):
        for network, values in [(learner.network, [0, 0.1, 0]), (learner.target, [9, 2, 0])]:
            network.load({"1.0.weight": 0, "1.0.bias": values})
        batch = one_batch(config)._replace(actions=np.zeros(32, int))
        # Rewards are shifted so that the error is 0.25, where Huber's loss is still a square.
        batch = batch._replace(rewards=batch.rewards - np.float32(target + 0.25))
        learner.update(batch, 0.0)
    assert gradient_of(learner.network)["1.0.bias"].tolist() == [0.25, 0, 0]


def test_compact_replay_equals_a_naive_one_and_keeps_each_frame_once():
    made = config_of("Seaquest", "dqn", env_args={"max_episode_steps": 45}, n_envs=3)
    with build(made, ((2, 3), (3,) * 6), 0, RANDOM) as (config, _):
        steps = random_experience(config, 90)
    replay, naive = Replay(100, config), []
    for experience in steps:
        replay.add(*experience, experience.outcome.next_observations)
        seen, choices, step = experience
        naive += zip(
            seen, choices, step.rewards, step.discounts, step.next_observations, strict=True
        )
    assert any(step.ends.any() for _, _, step in steps[-30:])
    stored = replay.take(np.arange(len(naive) - 100, len(naive)) % 100)
    for column, expected in zip(stored, zip(*naive[-100:], strict=True), strict=False):
        assert (column == np.array(expected, dtype=column.dtype)).all()

    columns = replay._columns
    stacks = [*columns.observations, *columns.next_observations]
    frames = {id(frame): sys.getsizeof(frame) for stack in stacks for frame in stack}
    primitive_steps = sum(step.durations.sum() for _, _, step in steps[-34:])
    assert sum(frames.values()) / primitive_steps < 1e9 / 100_000


def test_the_target_is_copied_whenever_the_counter_passes_a_multiple(monkeypatch):
    copies = []
    monkeypatch.setattr(dqn.DQN, "copy_to_target", lambda self: copies.append(log.steps))
    made = config_of("toys:Endless", "dqn", n_envs=7, target_update_interval=100)
    with build(made, (), 0, RANDOM) as (config, learner):
        list(learner.train(log := new_log(config, 350)))
    with build(made, (), 0, RANDOM) as (config, resumed):
        log.total_steps = 700
        list(resumed.train(log))
    assert copies == [105, 203, 301, 406, 504, 602, 700]


def test_dqn_solves_cartpole():
    """At a constant learning rate, DQN's policy swings on CartPole, so its last score is luck.

    A falling rate lets the policy settle. Double Q-learning curbs overestimation, and long targets
    carry the cost of a fall back to the steps that caused it.
    """
    steady = {"lr_schedule": "linear", "double_q": True, "n_step": 10}
    result = run_trial(
        "CartPole-v1", "dqn", 60_000, net_arch=[64, 64], learning_rate=2e-3, **steady
    )
    assert result["deployed_return"] >= gym.spec("CartPole-v1").reward_threshold


def test_tabular_q_converges_to_the_exact_values_of_a_macro():
    made = config_of("deep-sea", "q", env_args={"size": 3}, gamma=0.5)
    with build(made, ((1, 1, 1),), 0, RANDOM) as (config, learner):
        list(learner.train(new_log(config, 5000)))
    [values] = learner.q_values(config.env.world.observations[:1])
    cost = 0.01 / 3
    assert values == pytest.approx([0, -cost + 0.5 * (1 - 2 * cost), 1 - 3 * cost], abs=1e-6)


@pytest.mark.parametrize("learner", ["dqn", "q"])
@pytest.mark.parametrize("name", sorted(EXPLORERS.keys() - {"persistent"}))
def test_both_learners_train_with_a_macro_and_every_explorer(learner, name):
    more = {"learning_starts": 0, "exploration_fraction": 0} if learner == "dqn" else {}
    explore = "macro:0,0" if name == "macro" else name
    result = run_trial("gridworld", learner, 3000, ((1, 1),), explore=explore, **more)
    assert result["macro_share"] > 0
    assert (0 < result["explore_share"] < 0.5) == (name != "greedy")


def test_the_share_of_explore_steps_follows_its_schedule():
    result = run_trial("maze", "q", 40_000, explore="monolithic", exploration_fraction=0.5)
    assert result["explore_share"] == pytest.approx((0.55 + 0.1) / 2, abs=0.01)


def test_what_cannot_work_is_refused_up_front():
    with pytest.raises(longstride.InputError, match="explores by its own policy"):
        longstride.train("maze", learner="ppo", explore="switching")
    with pytest.raises(longstride.InputError, match="discrete observations"):
        longstride.train("CartPole-v1", learner="q")
    with pytest.raises(longstride.InputError, match="Lower buffer_size"):
        longstride.train("Pong", learner="dqn", steps="1e9", settings={"buffer_size": 10**9})
