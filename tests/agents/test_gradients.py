"""The fast engine's closed forms are autograd's gradients of the losses as they are written."""

import numpy as np
import pytest
import torch
from torch import nn

from longstride.agents.a2c import A2C_LOSS
from longstride.agents.autograd import AutogradEngine
from longstride.agents.dqn import DQN_LOSS
from longstride.agents.engine import Samples, log_likelihood
from longstride.agents.fast import FastEngine
from longstride.agents.networks import GaussianHead, mlp
from longstride.agents.optimizer import Optimizer
from longstride.agents.ppo import PPO_LOSS
from longstride.agents.settings import PPOSettings

SETTINGS = PPOSettings(ent_coef=0.3, vf_coef=0.7, clip_range=0.1)
N, CHOICES = 40, 3


def gradient(is_fast, loss, outputs, activation, kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        heads = nn.ModuleList(mlp([5, 8, 8, size], activation) for size in outputs)
        if kind == "gaussian":
            heads[0] = GaussianHead(*heads[0])
            heads[0].log_std.data.uniform_(-0.5, 0.5)
    optimizer = Optimizer(heads, SETTINGS)
    autograd = AutogradEngine(nn.Identity(), nn.Identity(), heads, "cpu", False)
    engine = FastEngine(heads) if is_fast else autograd

    rng = np.random.default_rng(0)
    observations = engine.put(rng.standard_normal((N, 5), np.float32))
    advantages, returns, shifts = map(engine.put, rng.standard_normal((3, N), np.float32))
    choices = rng.integers(CHOICES, size=N)
    allowed = (rng.random((N, CHOICES)) < 0.5) | np.eye(CHOICES, dtype=bool)[choices]
    masks = engine.put(allowed) if kind == "masked" else None
    actions = rng.standard_normal((N, CHOICES), np.float32) if kind == "gaussian" else choices
    samples = Samples(engine.put(actions), masks, advantages, returns)
    # The shifts put ratios on both sides of the clip range, and errors on both parts of Huber's.
    played = log_likelihood(engine.predict(observations)[0], samples.actions, masks)
    arguments = {
        A2C_LOSS: (samples, SETTINGS),
        PPO_LOSS: (samples, played + shifts / 5, SETTINGS),
        DQN_LOSS: (samples.actions, 2 * shifts),
    }
    engine.backward(loss, engine.forward(observations), *arguments[loss])
    return optimizer.gradient


@pytest.mark.parametrize(
    ("loss", "outputs", "activation", "kind"),
    [
        pytest.param(A2C_LOSS, [CHOICES, 1], nn.Tanh, "plain", id="a2c"),
        pytest.param(A2C_LOSS, [CHOICES, 1], nn.Tanh, "masked", id="a2c masked"),
        pytest.param(PPO_LOSS, [CHOICES, 1], nn.Tanh, "plain", id="ppo"),
        pytest.param(PPO_LOSS, [CHOICES, 1], nn.Tanh, "masked", id="ppo masked"),
        pytest.param(A2C_LOSS, [CHOICES, 1], nn.Tanh, "gaussian", id="a2c gaussian"),
        pytest.param(PPO_LOSS, [CHOICES, 1], nn.Tanh, "gaussian", id="ppo gaussian"),
        pytest.param(DQN_LOSS, [CHOICES], nn.ReLU, "plain", id="dqn"),
    ],
)
def test_both_engines_give_the_same_gradient(loss, outputs, activation, kind):
    fast, exact = (gradient(each, loss, outputs, activation, kind) for each in (True, False))
    assert exact.abs().max() > 0.01
    torch.testing.assert_close(fast, exact, rtol=1e-4, atol=1e-7)
