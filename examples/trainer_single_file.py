"""Find macros and action repeats that help a single-file training loop, here REINFORCE.

The comments mark the lines that differ from an ordinary script.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import longstride


def learner(make_env, steps, seed, learning_rate=0.02, gamma=0.97):  # new
    torch.manual_seed(seed)
    envs = gym.vector.SyncVectorEnv(
        [make_env] * 8,  # changed: it was a function that calls gym.make
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )
    actor = nn.Linear(envs.single_observation_space.shape[0], envs.single_action_space.n)
    optimizer = torch.optim.Adam(actor.parameters(), learning_rate)
    observations, _ = envs.reset(seed=seed)
    while True:  # changed: Longstride ends it when the steps are spent
        log_probs, rewards, dones = [], [], []
        for _ in range(32):
            policy = torch.distributions.Categorical(logits=actor(torch.tensor(observations)))
            actions = policy.sample()
            observations, reward, terminated, truncated, _ = envs.step(actions.numpy())
            log_probs.append(policy.log_prob(actions))
            rewards.append(reward)
            dones.append(terminated | truncated)

        returns = np.array(rewards)
        for t in reversed(range(len(returns) - 1)):
            returns[t] += gamma * returns[t + 1] * ~dones[t]
        advantages = returns - returns.mean(axis=1, keepdims=True)
        optimizer.zero_grad()
        (-torch.stack(log_probs) * torch.tensor(advantages)).mean().backward()
        optimizer.step()
        yield lambda observation: actor(torch.tensor(observation)).argmax()  # new


if __name__ == "__main__":
    result = longstride.tune("CartPole-v1", learner=learner, steps=8000, budget=4, confirm=2)
    print(*result.lines(), sep="\n")
