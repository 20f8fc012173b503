"""Measure how long one call of an exported MLP takes in onnxruntime.

python -m benchmarks.speed.export

Each figure is the thread's CPU time in the best of many short rounds, for a batch of one. It needs
the extras `onnx` and `minigrid`.
"""

import logging
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import longstride

CALLS, ROUNDS = 100, 100
CASES = {
    "ppo on CartPole": ("CartPole-v1", {"learner": "ppo"}),
    "ppo on Taxi, with masks and a macro": ("Taxi-v4", {"learner": "ppo", "macro": "0,1,2"}),
    "dqn on Acrobot, with durations": ("Acrobot-v1", {"learner": "dqn", "durations": 8}),
    "ppo on MiniGrid": ("MiniGrid-Empty-5x5-v0", {"learner": "ppo"}),
    "sac on Pendulum, with durations and a history": (
        "Pendulum-v1",
        {"learner": "sac", "durations": 8, "settings": {"history": 4}},
    ),
}


def microseconds_a_call(path: Path) -> float:
    import onnxruntime  # This comes after exporting, which switches off its telemetry.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = {}
    for each in session.get_inputs():
        dtype = each.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
        inputs[each.name] = np.ones((1, *each.shape[1:]), dtype)
    inputs["state"][:] = 0

    def call() -> None:
        _, inputs["state"] = session.run(["action", "next_state"], inputs)

    rounds = timeit.repeat(call, timer=time.thread_time, repeat=ROUNDS, number=CALLS)
    return min(rounds) / CALLS * 1e6


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The runs are too short to learn, which doesn't matter here.
    for name, (env, study) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            result = longstride.train(env, steps=2000, out=folder, progress=False, **study)
            print(f"{name}: {microseconds_a_call(longstride.export(result)):.1f} microseconds")
