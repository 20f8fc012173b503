"""Stable-Baselines3's A2C and PPO, with the weights and the rollout of our own learner."""

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv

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
