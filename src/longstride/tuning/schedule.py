"""Fit the race into half of a time limit, by shortening its runs and then by making it smaller."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.studies.clock import AROUND_SECONDS
from longstride.studies.costs import learning_seconds, stepping_seconds

RACE_SHARE = 0.5  # of the time, for the race and the confirmation. The rest is the agent's.
_MARGIN = 1.5  # for evaluation, for workers that wait, and for the roughness of the estimate
_LEAST_BUDGET = 6
_SHORTEST = 0.2  # run that is worth racing, as a share of the usual length
_FEWEST_EPISODES, _FEWEST_ROLLOUTS = 32, 4  # in a run


class Size(NamedTuple):
    budget: int  # with 0, nothing is compared
    steps: int  # of a run


def expected_seconds_a_step(configs: Sequence[RunConfig]) -> float:
    """Estimate the mean seconds that a step takes in runs of these trainings, on one task."""
    return stepping_seconds(configs[0]) + statistics.fmean(map(learning_seconds, configs))


def least_steps(plain: RunConfig) -> int:
    """Return the shortest run that can tell recipes apart, which is at most the usual one."""
    enough = (
        _SHORTEST * plain.steps,
        _FEWEST_EPISODES * plain.env.episode_steps,
        _FEWEST_ROLLOUTS * plain.settings.rollout_size,
    )
    return min(plain.steps, math.ceil(max(enough)))


def size_in_time(
    wanted: Size, shortest: int, confirming: int, seconds: float, rate: float, workers: float
) -> Size:
    """Return the largest race, up to the wanted one, that leaves half of the time to the agent.

    `confirming` is the number of runs that the confirmation takes at least, and `rate` the seconds
    of a step.
    """

    def most_steps(budget: int) -> float:
        turns = max(1, budget / workers) + max(confirming > 0, math.ceil(confirming / workers))
        return (RACE_SHARE * seconds - AROUND_SECONDS) / (_MARGIN * rate * turns)

    for budget in range(wanted.budget, min(wanted.budget, _LEAST_BUDGET) - 1, -1):
        if (steps := most_steps(budget)) >= shortest:
            rounded = int(float(f"{min(steps, 1e18):.2g}"))
            return Size(budget, min(wanted.steps, max(shortest, rounded)))
    return Size(0, wanted.steps)
