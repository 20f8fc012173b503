"""Train Stable-Baselines3's PPO on the environment that `tune` advises.

longstride tune MountainCarContinuous-v0 --out runs/car
python examples/sb3_with_tune.py runs/car
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import longstride

if len(sys.argv) > 1:
    found = sys.argv[1]
else:  # a far shorter study than the default
    found = longstride.tune("MountainCarContinuous-v0", steps="20k", budget=4, confirm=3)


def make_env() -> gym.Env:
    return longstride.wrap(gym.make("MountainCarContinuous-v0"), found)


envs = make_vec_env(make_env, n_envs=16, seed=0)
model = PPO("MlpPolicy", envs, n_steps=32, batch_size=256, learning_rate=2e-3, seed=0)
model.learn(8000)  # decisions, each of which may be many steps
print(f"return: {evaluate_policy(model, envs, n_eval_episodes=16)[0]:.0f}")
