"""Scores over 10 seeds against Stable-Baselines3's at equal settings.

python -m benchmarks.speed.parity
"""

import dataclasses
import statistics

import loky

from benchmarks.speed.cases import Case, sb3_model
from longstride.report.wording import interval
from longstride.runtime.training import TrainingSpec
from longstride.runtime.trial import Workspace
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import gain

SEEDS = range(10)
CASES = [
    Case("CartPole-v1", "a2c", 40_000),
    Case("CartPole-v1", "ppo", 40_960),
    Case("CartPole-v1", "dqn", 12_000),
    Case("maze", "a2c", 80_000),
]


def our_score(case: Case, seed: int) -> float:
    spec = TrainingSpec(dataclasses.replace(case.training(), seed=seed))
    return spec.run(Workspace("cpu")).measures.score


def sb3_score(case: Case, seed: int) -> float:
    """The mean of the last 100 episodes."""
    model = sb3_model(case.training(), seed * 1000 % 2**31).learn(case.steps)
    return statistics.fmean(episode["r"] for episode in model.ep_info_buffer)


if __name__ == "__main__":
    pool = loky.get_reusable_executor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    print("| Task | Steps | Ours | SB3 | Difference |\n|---|---|---|---|---|")
    for case in CASES:
        ours, theirs = (
            list(pool.map(f, [case] * len(SEEDS), SEEDS)) for f in (our_score, sb3_score)
        )
        cells = [interval(mean_interval(ours)), interval(mean_interval(theirs))]
        cells.append(interval(gain(ours, theirs), signed=True))
        print(
            f"| {case.learner} on {case.env} | {case.steps:,} | {' | '.join(cells)} |", flush=True
        )
