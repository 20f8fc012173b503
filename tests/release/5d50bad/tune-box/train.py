"""Train the agent that `longstride tune` advised. Raise STEPS to train it for longer."""

import longstride

STEPS = 200  # primitive steps

result = longstride.train(
    "MountainCarContinuous-v0",
    learner="ppo",
    env_args={"max_episode_steps": 20},
    settings={"score": "evaluation", "net_arch": [4], "n_envs": 2},
    steps=STEPS,
)
agent = longstride.load_agent(result)
print(result.sentence())
