"""The compiled kernels give autograd's gradients of the losses as the papers write them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import build, config_in_box, config_of, gradient_of, new_log, use_torch, with_noise
from torch.distributions import Categorical, Normal
from toys import Match, cartpole_in_a_box

import longstride
from longstride.agents import mlp
from longstride.agents.actor_critic import Samples, log_likelihoods
from longstride.agents.autograd import TorchNetwork
from longstride.agents.on_policy import actor_critic
from longstride.agents.ppo import epochs
from longstride.exploration.settings import parse_explorer

N = 40
SETTINGS = {"ent_coef": 0.3, "vf_coef": 0.7, "net_arch": [8, 24], "max_grad_norm": 1e9}


def grid():
    space = spaces.Box(0, 7, (4, 3), np.int64, seed=0)
    return Match(space, [space.sample() for _ in range(3)])


def boolean_grid():
    rng = np.random.default_rng(0)
    return Match(spaces.Box(0, 1, (6, 6, 4), bool), list(rng.random((3, 6, 6, 4)) < 0.1))


def small_picture():
    space = spaces.Box(0, 255, (16, 16, 1), np.uint8, seed=0)
    return Match(space, [space.sample() for _ in range(3)])


def reference_loss(outputs, samples, played):
    masks, choices, points, advantages, returns = map(torch.tensor, samples[:5])
    logits, means, values, log_stds = outputs.split(
        [masks.shape[1], points.shape[1], 1, points.shape[1]], 1
    )
    normal = Normal(means, log_stds.exp())
    logs, entropies = normal.log_prob(points).sum(1), normal.entropy().sum(1)
    if masks.shape[1]:
        softmax = Categorical(logits=logits.masked_fill(~masks, -1e8))
        logs, entropies = logs + softmax.log_prob(choices[:, 0]), entropies + softmax.entropy()
    advantages = (advantages - advantages.mean()) / advantages.std()
    ratios = (logs - torch.tensor(played)).exp()
    assert (ratios < 0.9).any() and (ratios > 1.1).any()
    objective = torch.minimum(ratios * advantages, ratios.clamp(0.9, 1.1) * advantages)
    return (-objective + 0.7 * (values[:, 0] - returns) ** 2 - 0.3 * entropies).mean()


@pytest.mark.parametrize("kind", ["plain", "masks and macros", "gaussian", "cell codes"])
def test_ppos_gradient_is_autograds(kind):
    env = {"gaussian": cartpole_in_a_box, "cell codes": grid}.get(kind, "CartPole-v1")
    made = (config_in_box if kind == "gaussian" else config_of)(env, "ppo", **SETTINGS)
    rng, rows = np.random.default_rng(0), np.arange(N)
    with build(made, ((0, 1), (1, 1)) if "macros" in kind else ()) as (config, learner):
        assert bool(config.n_nonzero) == (kind == "cell codes")
        with config.open(list(range(N))) as executor:
            seen, (network, exact) = (
                executor.observations,
                (learner.network, TorchNetwork(config, actor_critic(config))),
            )
    with_noise(network, 0.3)
    exact.load(network.arrays())
    choices = rng.integers(max(config.n_choices, 1), size=(N, 1))
    masks = rng.random((N, config.n_choices)) < (0.5 if "masks" in kind else 1)
    masks |= choices == np.arange(config.n_choices)
    points = rng.standard_normal((N, config.n_dimensions), np.float32)
    samples = Samples(
        masks, choices, points, *rng.standard_normal((2, N), np.float32), learner.edges
    )
    inputs = learner.normalizer.packed(seen)
    played = log_likelihoods(network.predict(inputs), samples, rows) + rng.normal(0, 0.2, N)

    bounds = np.array([[0, N]])
    epochs(network, inputs, samples, played, rows[None], bounds, learner.coefficients, 0.1, 0.0)
    reference_loss(
        exact.forward(exact.to_device(seen), rows)[1].outputs, samples, played
    ).backward()
    for name, expected in gradient_of(exact).items():
        assert expected.any()
        np.testing.assert_allclose(gradient_of(network)[name], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", grid, boolean_grid, small_picture])
@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("a2c", {"optimizer": "rmsprop", "learning_rate": 0.1}),
        ("ppo", {"n_steps": 4, "batch_size": 24, "n_epochs": 2}),
        ("dqn", {"learning_starts": 150, "double_q": True, "optimizer_eps": 1e-5}),
    ],
)
def test_both_engines_train_to_the_same_weights(env, learner, settings, monkeypatch):
    made = config_of(env, learner, network="mlp", **settings)
    explorer = parse_explorer("monolithic", ())

    def trained(start=None):
        with build(made, ((0, 1),), 0, explorer) as (config, agent):
            if start is None:
                assert agent.network.skips_zeros == (env is boolean_grid)
            agent.load(start := start or agent.weights())
            if learner == "dqn":
                agent.copy_to_target()
            list(agent.train(new_log(config, 250)))
        return start, agent.weights()

    start, compiled = trained()
    use_torch(monkeypatch)
    exact = trained(start)[1]
    assert max(abs(exact[name] - start[name]).max() for name in start if "weight" in name) > 1e-3
    for name in start:
        np.testing.assert_allclose(compiled[name], exact[name], atol=1e-4)


def test_tanh_is_within_a_millionth():
    x = np.linspace(-30, 30, 100_001, dtype=np.float32)
    expected = np.tanh(x.astype(float))
    mlp._tanh(x)
    assert abs(x - expected).max() < 1e-6


def test_an_mlp_trains_without_importing_torch():
    program = (
        "import sys, longstride; longstride.load_agent(longstride.train('CartPole-v1', steps=200));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_processes_that_start_together_fill_the_cache_though_the_package_is_read_only(tmp_path):
    package = shutil.copytree(
        Path(longstride.__file__).parent, "longstride", ignore=shutil.ignore_patterns("__pycache__")
    )
    Path(package, "agents/__pycache__").touch()  # which not even root can write into
    program = (
        "import numpy as np; from longstride.agents.mlp import _tanh as kernel;"
        "kernel(np.zeros(1, 'f')); print(len(kernel.stats.cache_misses))"
    )
    env = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    both = [
        subprocess.Popen([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    assert max(int(each.communicate()[0]) for each in both) == 1
    assert int(subprocess.check_output([sys.executable, "-c", program], env=env)) == 0
