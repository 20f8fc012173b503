"""On one batch, with the same weights, our numbers are Stable-Baselines3's."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import (
    RAW,
    build,
    gradient_of,
    new_log,
    training_in_box,
    training_of,
    use_torch,
    with_noise,
)
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import cartpole_in_a_box, pictures, short_cartpole

N_ENVS, N_STEPS = 4, 12
SHARED = {"n_steps": N_STEPS, "gae_lambda": 0.9, "ent_coef": 0.02, "vf_coef": 0.3, "gamma": 0.95}
ONLY = {"a2c": {}, "ppo": {"batch_size": N_ENVS * N_STEPS, "n_epochs": 3, "clip_range": 0.02}}


def paired_parameters(network, policy):
    extractor = policy.mlp_extractor
    parts = [policy.features_extractor, extractor.policy_net, policy.action_net]
    parts += [extractor.value_net, policy.value_net]
    theirs = [parameter for part in parts for parameter in part.parameters()]
    names = [name for name in network.arrays() if "log_std" not in name]
    log_std = [("network.policy.log_std", policy.log_std)] if hasattr(policy, "log_std") else []
    return [*zip(names, theirs, strict=True), *log_std]


def sb3_twin(name, make, learner):
    settings = learner.settings
    optimizer = {"optimizer_kwargs": {"eps": 1e-5}}
    if settings.optimizer == "rmsprop":
        optimizer["optimizer_class"] = RMSpropTFLike
    model = getattr(sb3, name.upper())(
        "MlpPolicy" if settings.network == "mlp" else "CnnPolicy",
        DummyVecEnv([make] * N_ENVS),
        learning_rate=settings.learning_rate,
        max_grad_norm=settings.max_grad_norm,
        policy_kwargs=optimizer,
        device="cpu",
        **SHARED | ONLY[name] | ({"use_rms_prop": False} if name == "a2c" else {}),
    )
    model.set_logger(Logger(None, []))
    for ours, theirs in paired_parameters(learner.network, model.policy):
        theirs.data.copy_(torch.tensor(learner.network.arrays()[ours]))
    return model


@torch.no_grad()
def fill_buffer(model, rollout):
    """What SB3's `collect_rollouts` does, on our steps."""
    policy, starts = model.policy, np.ones(N_ENVS)
    following = rollout.inputs.copy()
    following[rollout.is_last] = rollout.last_inputs
    for t in range(N_STEPS):
        observations = rollout.inputs[t]
        continuous = rollout.continuous_actions[t]
        choices = continuous if continuous.size else rollout.choices[t, :, 0]
        values, logs, _ = policy.evaluate_actions(torch.tensor(observations), torch.tensor(choices))
        finals = policy.predict_values(torch.tensor(following[t]))
        timed_out = rollout.ends[t] & (rollout.discounts[t] > 0)
        rewards = rollout.rewards[t] + timed_out * model.gamma * finals.numpy()[:, 0]
        model.rollout_buffer.add(observations, choices[:, None], rewards, starts, values, logs)
        starts = rollout.ends[t]
    model.rollout_buffer.compute_returns_and_advantage(finals, starts)


@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize("path", ["compiled", "autograd", "cnn", "compiled box", "autograd box"])
def test_advantages_gradients_and_weights(name, path, monkeypatch):
    path, _, box = path.partition(" ")
    if path == "autograd":
        use_torch(monkeypatch)

    make = cartpole_in_a_box if box else pictures if path == "cnn" else short_cartpole
    of = training_in_box if box else training_of
    made = of(make, name, n_envs=N_ENVS, **RAW, **SHARED, **ONLY[name])
    with (
        build(made, (), 0) as (training, learner),
        training.open([0, 1, 2, 3]) as envs,
    ):
        assert training.uses_torch == (path != "compiled")
        with_noise(learner.network, 0.01)
        model = sb3_twin(name, make, learner)
        rollout = learner.collect(envs, new_log(training))
        assert set(rollout.discounts[rollout.ends]) == {0, 0.95}

        fill_buffer(model, rollout)
        samples, buffer = learner.samples(rollout), model.rollout_buffer
        np.testing.assert_allclose(samples.advantages, buffer.advantages.ravel(), atol=1e-4)
        np.testing.assert_allclose(samples.returns, buffer.returns.ravel(), atol=1e-4)

        learner.update(rollout, learner.settings.learning_rate)
        model.train()

    assert name == "a2c" or model.logger.name_to_value["train/clip_fraction"] > 0
    weights, gradient = learner.network.arrays(), gradient_of(learner.network)
    # Theirs is clipped in place, and the compiled one as it is used.
    clip = min(1, model.max_grad_norm / np.sqrt(sum((g**2).sum() for g in gradient.values())))
    for ours, theirs in paired_parameters(learner.network, model.policy):
        assert theirs.grad.any()
        np.testing.assert_allclose(clip * gradient[ours], theirs.grad, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(weights[ours], theirs.data, rtol=0, atol=1e-5)
