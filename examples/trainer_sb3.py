"""Test whether repeating actions helps your own Stable-Baselines3 script.

The comments mark the lines that differ from an ordinary script.
"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import longstride


def learner(make_env, steps, seed, learning_rate=3e-3):  # new
    envs = make_vec_env(make_env, n_envs=4, seed=seed)  # changed: it was the environment's id
    model = PPO("MlpPolicy", envs, learning_rate, n_steps=64, batch_size=128, seed=seed)
    while True:  # new
        model.learn(256, reset_num_timesteps=False)  # changed: a little at a time
        yield model  # new


if __name__ == "__main__":
    result = longstride.compare(
        "CartPole-v1",
        learner=learner,
        repeat=4,
        steps=2048,
        seeds=2,
        settings={"score": "evaluation"},
    )
    print(*result.lines(), sep="\n")
