"""Put mode-switching exploration into a loop of your own."""

import gymnasium as gym
import numpy as np

import longstride

envs = gym.make_vec("CartPole-v1", 8, "sync", {"autoreset_mode": "SameStep"})
explorer = longstride.make_explorer("switching", n_envs=8, n_actions=2, seed=0)

observations, _ = envs.reset(seed=0)
modes = []
for _ in range(1000):
    greedy = observations[:, 2] + observations[:, 3] > 0  # your policy goes here
    actions, exploring = explorer.select(greedy)
    observations, rewards, terminated, truncated, _ = envs.step(actions)
    explorer.observe(rewards, terminated | truncated)
    modes.append(exploring)
print(f"explore steps: {np.mean(modes):.1%}")
