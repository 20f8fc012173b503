"""Run the Stable-Baselines3 lines that `tune` printed, on several seeds, and evaluate each agent.

python benchmarks/tune/hand_over.py runs/demo [--seeds 5] [--longer 4]
"""

import argparse
from statistics import fmean

import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import set_random_seed

import longstride


def returns_of(model):
    """The mean return as the policy samples, and with its likeliest action."""
    return [evaluate_policy(model, model.env, 32, deterministic=each)[0] for each in (False, True)]


def summary(returns):
    return f"{fmean(returns):.1f} ({min(returns):.1f} to {max(returns):.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--longer", type=int, default=4)
    given = parser.parse_args()
    torch.set_num_threads(1)
    script = longstride.load(given.folder).script
    for factor in (1, given.longer):
        runs = []
        for seed in range(given.seeds):
            set_random_seed(seed)
            names = {}
            exec(script.replace("model.learn(", f"model.learn({factor} * "), names)
            runs.append(returns_of(names["model"]))
        sampling, likeliest = map(summary, zip(*runs, strict=True))
        print(f"{factor} times the steps: sampling {sampling}, deterministic {likeliest}")


if __name__ == "__main__":
    main()
