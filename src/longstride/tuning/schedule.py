"""Size `tune`'s race and confirmation so that they fit into half of the user's time limit.

The runs are shortened first. If that isn't enough, the race's budget shrinks.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.studies.clock import OVERHEAD_SECONDS
from longstride.studies.costs import learning_seconds, stepping_seconds

# The share of the time for the race and the confirmation. The rest trains the agent further.
RACE_SHARE = 0.5
_MARGIN = 1.5  # a factor on estimated times, for evaluation, idle workers and the estimate's error
_LEAST_BUDGET = 6  # A time limit never shrinks the race's budget below this many runs.
_SHORTEST = 0.2  # the shortest run that is worth racing, as a share of the usual length
_FEWEST_EPISODES, _FEWEST_ROLLOUTS = 32, 4  # the least that a shortened run must have room for


class RaceSize(NamedTuple):
    """The budget of a race, and the length of its runs."""

    budget: int  # the race's steps, counted in whole runs; 0 means that there is no race
    steps: int  # the primitive steps of a whole run


def expected_seconds_per_step(configs: Sequence[RunConfig]) -> float:
    """Estimate the seconds that one primitive step of training takes, as a mean over these configs.

    The configs must share one environment. Both stepping it and learning are counted.
    """
    return stepping_seconds(configs[0]) + statistics.fmean(map(learning_seconds, configs))


def least_steps(plain: RunConfig) -> int:
    """Return the fewest steps to which a time limit may shorten the runs of the race.

    That is a fifth of the usual length, 32 episodes or 4 rollouts, whichever is most, but never
    more than the usual length.
    """
    enough = (
        _SHORTEST * plain.steps,
        _FEWEST_EPISODES * plain.env.episode_steps,
        _FEWEST_ROLLOUTS * plain.settings.rollout_size,
    )
    return min(plain.steps, math.ceil(max(enough)))


def size_in_time(
    wanted: RaceSize, shortest: int, confirming: int, seconds: float, rate: float, workers: float
) -> RaceSize:
    """Return the largest race, up to `wanted`, that fits into half of `seconds`.

    Its confirmation has to fit too. No run is made shorter than `shortest` steps. `confirming` is
    the fewest runs that the confirmation takes, `rate` is the seconds that a step takes, and
    `workers` is the number of runs that train at once. If no race fits, the returned budget is 0.
    """

    def most_steps(budget: int) -> float:
        """Return the longest run for which a race with this budget and its confirmation fit."""
        # A turn is the time of one whole run, in which every worker trains one.
        race_turns = max(1, budget / workers)
        confirmation_turns = max(1, math.ceil(confirming / workers)) if confirming else 0
        turns = race_turns + confirmation_turns
        return (RACE_SHARE * seconds - OVERHEAD_SECONDS) / (_MARGIN * rate * turns)

    for budget in range(wanted.budget, min(wanted.budget, _LEAST_BUDGET) - 1, -1):
        if (steps := most_steps(budget)) >= shortest:
            rounded = int(float(f"{min(steps, 1e18):.2g}"))
            return RaceSize(budget, min(wanted.steps, max(shortest, rounded)))
    return RaceSize(0, wanted.steps)
