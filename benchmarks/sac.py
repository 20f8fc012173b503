"""Measure the returns of `sac` with its defaults, its time on one core, and its peak memory.

    python -m benchmarks.sac sparse [--variants both ...] [--seeds 0 1 2 3 4]
    python -m benchmarks.sac hopper    # needs gymnasium[mujoco]
    python -m benchmarks.sac memory

Each run is one `longstride train` command, timed from start to exit. Use an idle machine.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np

SPARSE = ["envpool:PendulumSwingup-v1", "envpool:CartpoleSwingupSparse-v1"]
VARIANTS = {
    "both": "--repeat 4 --explore ez-greedy",
    # With train_freq=4, a variant without a repeat makes as many gradient steps as one with it.
    "plain": "--set train_freq=4",
    "repeat": "--repeat 4",
    "ez-greedy": "--explore ez-greedy --set train_freq=4",
}


class Wide(gym.Env):
    """An environment that observes 100 random numbers, to fill a replay buffer with."""

    observation_space, action_space = gym.spaces.Box(0, 1, (100,)), gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(100, np.float32), {}

    def step(self, action):
        return self.np_random.random(100, np.float32), 0.0, False, False, {}


def train(arguments: str) -> tuple[float, float]:
    """Run `longstride train` with `sac`, and return the agent's return and the seconds taken."""
    with tempfile.TemporaryDirectory() as out:
        line = f"-m longstride train {arguments} --learner sac --json --out {out}"
        started = time.monotonic()
        done = subprocess.run([sys.executable, *line.split()], capture_output=True, check=True)
        return json.loads(done.stdout)["deployed_return"], time.monotonic() - started


def report(name: str, runs: list[tuple[float, float]]) -> None:
    """Print a table's row with each seed's return, the median return and the median time."""
    returns, seconds = zip(*runs, strict=True)
    each = ", ".join(f"{value:,.0f}" for value in returns)
    print(
        f"| {name} | {each} | {statistics.median(returns):,.0f} | "
        f"{statistics.median(seconds):.0f} s |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sparse", "hopper", "memory"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["both"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    train("Pendulum-v1 --steps 6k")  # This compiles Numba's code before anything is timed.
    if given.part == "sparse":
        for variant in given.variants:
            for task in SPARSE:
                line = f"{task} --steps 200k {VARIANTS[variant]}"
                report(line, [train(f"{line} --seed {seed}") for seed in given.seeds])
    elif given.part == "hopper":
        line = "Hopper-v5 --steps 600k"
        report(line, [train(f"{line} --seed {seed}") for seed in given.seeds])
    else:
        settings = "--env-arg max_episode_steps=1000 --set train_freq=100 --checkpoint-every 5"
        train(f"benchmarks.sac:Wide --steps 1.1M {settings}")
        print(f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
