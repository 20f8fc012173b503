"""Use a found macro in plain Stable-Baselines3 code.

python examples/sb3_with_macro.py runs/macro/macro.json
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

import longstride

macro = sys.argv[1] if len(sys.argv) > 1 else "MOVE_FORWARD,MOVE_FORWARD,TURN_RIGHT"
env = longstride.MacroActions(gym.make("longstride/Maze-v0"), macro)

# Stable-Baselines3 counts a macro as one step. For equal budgets, use `--learner sb3:PPO`.
model = PPO("MlpPolicy", env, n_steps=512, seed=0).learn(1024)
print("actions:", env.get_action_meanings())
print("episodes:", len(model.ep_info_buffer))
