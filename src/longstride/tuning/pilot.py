"""Train the plain agent, to learn how long runs must be to differ."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from longstride.report.wording import duration
from longstride.runtime.record import Record
from longstride.runtime.trial import Trial
from longstride.stats.verdicts import is_tie
from longstride.studies.plan import Forecast, Procedure, stop_if_all_failed
from longstride.tuning.old_clock import Clock

SEEDS = 2
_GROWTH = 4  # from one length that is tried to the next
_TRIES = 3
_NEARLY = 0.8  # A length within this share of another is not worth runs of its own.
FEWEST_RUNS = 24  # that a time limit must leave room for
_FEWEST_EPISODES = 64  # in a run: with fewer, its curve is mostly its first episodes
_LEARNT = 0.9  # of the rise
_HEADROOM = 2.5  # The rest of the rise takes longer than all before it, and is what gets deployed.
_LEAST_RISE = 5  # standard deviations of the curve about its trend


class Pilot(NamedTuple):
    steps: int  # of each run from here on
    records: list[Record]


def run_pilot(
    trials_of: Callable[[int], list[Trial]], least: int, most: int, clock: Clock, runs: int
) -> Procedure[Pilot]:
    """Try a sixteenth of `most` steps and a quarter, to see if the plain agent settles in those.

    If it doesn't, runs have `most` steps. A time limit may shorten them down to `least`.
    """

    def within_limit(decision: str) -> int:
        fitting = clock.most_steps(decision, most, min(runs, FEWEST_RUNS))
        return most if fitting == most else min(most, max(least, _rounded(fitting)))

    steps = min(max(1, most // _GROWTH ** (_TRIES - 1)), within_limit("first steps"))
    records: list[Record] = []
    while True:
        latest = yield trials_of(steps)
        stop_if_all_failed(latest)
        clock.watch(latest)
        if not records:
            most = max(steps, within_limit("most steps"))
            cost = duration(clock.capped(clock.seconds_for(runs, most)))
            yield Forecast(
                f"With runs of up to {most:,} steps, this will take at most about {cost}.", runs
            )
        records += latest
        if chosen := enough_steps(latest):
            return Pilot(chosen, records)
        if (steps := steps * _GROWTH) > _NEARLY * most:
            return Pilot(most, records)


def enough_steps(records: Sequence[Record]) -> int | None:
    """Return a sufficient run length, or None if the agent had not settled or never learnt."""
    curves = [each.measures.training_curve or each.measures.curve for each in records]
    if not all(each.measures.episodes for each in records):
        return None
    steps = records[0].labels.steps
    episodes = statistics.fmean(each.measures.episodes or 0 for each in records)
    by_episodes = _FEWEST_EPISODES * steps / episodes
    settled = [_settled_at(np.array(curve, dtype=float)) for curve in curves]
    if by_episodes > steps or _HEADROOM * max(settled) > 1:
        return None
    return _rounded(max(by_episodes, steps / 2, _HEADROOM * max(settled) * steps))


def _settled_at(curve: np.ndarray) -> float:
    """Return the share of the run by which the curve made most of its rise, or 1 with no rise."""
    known = curve[np.isfinite(curve)]
    if len(known) < len(curve) // 2:
        return 1.0
    late, level = known[len(known) // 2 :], known[-len(known) // 4 :].mean()
    points = np.arange(len(late))
    noise = np.std(late - np.polyval(np.polyfit(points, late, 1), points))
    rise = level - np.median(known[: len(known) // 20])
    if rise <= _LEAST_RISE * noise or is_tie(known.min(), known.max()):
        return 1.0
    # A start from a disaster would make all that follows look flat, so the level counts too.
    within = max((1 - _LEARNT) * min(rise, abs(level)), noise)
    return float(np.argmax(curve >= level - within) + 1) / len(curve)


def _rounded(steps: float) -> int:
    return max(1, int(float(f"{steps:.2g}")))
