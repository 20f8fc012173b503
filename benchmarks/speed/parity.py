"""Check that our compiled engine, our torch engine and Stable-Baselines3 learn equally well.

python -m benchmarks.speed.parity

All three have the same settings, and are scored over 10 seeds.
"""

import dataclasses
import statistics
from unittest import mock

import loky

from benchmarks.speed.cases import Case, sb3_model
from longstride.agents.settings import NetworkSettings
from longstride.report.wording import interval
from longstride.runtime.training import RunSpec
from longstride.runtime.trial import Workspace
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import gain

SEEDS = range(10)
CASES = [
    Case("CartPole-v1", "a2c", 24_000),
    Case("CartPole-v1", "ppo", 20_480),
    Case("CartPole-v1", "dqn", 8000),
    Case("Pendulum-v1", "ppo", 40_960, {"gamma": 0.9}),
]


def our_score(case: Case, seed: int) -> float:
    """Train our learner on a case, and return the mean return of its last 100 episodes."""
    spec = RunSpec(dataclasses.replace(case.config(), seed=seed), epochs=0)
    return spec.run(Workspace("cpu")).measures.score


def torch_score(case: Case, seed: int) -> float:
    """Return `our_score` with the network run by torch instead of the compiled engine."""
    with mock.patch.object(NetworkSettings, "needs_torch", return_value=True):
        return our_score(case, seed)


def sb3_score(case: Case, seed: int) -> float:
    """Train SB3's learner on a case, and return the mean return of its last 100 episodes."""
    model = sb3_model(case.config(), seed * 1000 % 2**31).learn(case.steps)
    return statistics.fmean(episode["r"] for episode in model.ep_info_buffer)


if __name__ == "__main__":
    pool = loky.get_reusable_executor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    print(f"| Task | Steps | Compiled | Less torch's | Less SB3's |\n{'|---' * 5}|")
    for case in CASES:
        ours, *others = (
            list(pool.map(f, [case] * len(SEEDS), SEEDS))
            for f in (our_score, torch_score, sb3_score)
        )
        cells = [interval(mean_interval(ours))]
        cells += [interval(gain(ours, theirs), signed=True) for theirs in others]
        print(
            f"| {case.learner} on {case.env} | {case.steps:,} | {' | '.join(cells)} |", flush=True
        )
