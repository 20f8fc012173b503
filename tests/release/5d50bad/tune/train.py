"""Train the agent that `longstride tune` advised. Raise STEPS to train it for longer."""

import longstride

STEPS = 600  # primitive steps

result = longstride.train(
    "corridor:Corridor",
    learner="q",
    settings={"score": "evaluation", "n_envs": 2},
    variant={"durations": 32},
    steps=STEPS,
)
agent = longstride.load_agent(result)
print(result.sentence())
