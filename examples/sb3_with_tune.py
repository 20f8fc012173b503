"""Tune Stable-Baselines3's PPO, and evaluate the agent with that library's own function.

longstride tune CartPole-v1 --learner sb3:PPO --out runs/pole
python examples/sb3_with_tune.py runs/pole

`runs/pole/train.py` is the Stable-Baselines3 code that trains this agent again.
"""

import sys

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import longstride

if len(sys.argv) > 1:
    found = sys.argv[1]
else:  # a far shorter study than the default
    settings = {"n_envs": 8, "n_steps": 32, "learning_rate": 2e-3}
    found = longstride.tune(
        "CartPole-v1", learner="sb3:PPO", settings=settings, steps="1k", budget=2, confirm=2
    )

# The agent applies its own normalisation and macros, so it plays on the plain environment.
agent = longstride.load_agent(found)
envs = make_vec_env("CartPole-v1", n_envs=8, seed=0)
mean, _ = evaluate_policy(agent, envs, n_eval_episodes=16, deterministic=agent.deterministic)
print(f"return: {mean:.0f}")
