"""Turn a variant's measured gain into advice on what the user should do next.

A variant is an agent that differs from the plain one, for example by a macro or an explorer. Its
gain is its mean score minus the plain agent's. docs/verdicts.md lists the rules and their reasons.
"""

import math
from dataclasses import dataclass
from typing import Literal

from longstride.stats.curves import Length
from longstride.stats.intervals import measure_mean, without_none
from longstride.stats.verdicts import Gain, Scores, Verdict, all_tie, verdict

Advice = Literal["use", "more-seeds", "more-steps", "fewer-steps", "keep-plain"]

STEP_FACTOR = 3  # the factor by which the advice lengthens or shortens runs
_ERRORS_FOR_POWER = 2.8  # A gain of this many standard errors is detected with 80% power.
_FEWEST_SEEDS = 5  # for the variant, and as many for the baseline


@dataclass(frozen=True)
class Evidence:
    """The measurements of a variant and its baseline on which the advice is based."""

    scores: Scores  # the variant's score on each seed
    baseline: Scores  # the baseline's score on each seed
    gain: Gain
    verdict: Verdict
    length: Length | None = None  # whether the runs were too short or too long, if either
    rise: float | None = None  # how much the baseline improved in training; None if it didn't
    is_futile: bool = False  # whether a sequential test stopped for futility
    deployed: Gain | None = None  # the gain in the return of the trained agents, as deployed

    @property
    def is_worse_deployed(self) -> bool:
        """Tell whether the trained variant earns significantly less than the baseline does."""
        return self.deployed is not None and verdict(self.deployed) == "hurts"


def advise(evidence: Evidence) -> Advice:
    """Decide whether to use the variant, keep the plain agent, or run the comparison again.

    A significant result decides between `use` and `keep-plain`. After an inconclusive one, the
    advice is to change the number of steps if the runs were too short or too long, to keep the
    plain agent if a useful gain is unlikely, and otherwise to add seeds.
    """
    if evidence.verdict != "inconclusive":
        is_better = evidence.verdict == "helps" and not evidence.is_worse_deployed
        return "use" if is_better else "keep-plain"
    sides = evidence.scores, evidence.baseline
    has_no_score = any(scores and not len(without_none(scores)) for scores in sides)
    if evidence.length == "too short" or has_no_score:
        return "more-steps"
    if evidence.length == "too long" and "auc" not in evidence.gain.metric:
        return "fewer-steps"
    if evidence.is_futile or evidence.is_worse_deployed or rules_out_a_gain(evidence):
        return "keep-plain"
    return "more-seeds"


def smallest_useful_gain(evidence: Evidence) -> float:
    """Return the smallest gain that matters in practice.

    That gain is a tenth of the baseline's improvement in training, or a twentieth of its mean score
    if it didn't improve. It is at least half of the standard deviation between seeds.
    """
    level = abs(measure_mean(without_none(evidence.baseline)).mean or 0.0)
    useful = level / 20 if evidence.rise is None else evidence.rise / 10
    return max(useful, _seed_std(evidence) / 2)


def rules_out_a_gain(evidence: Evidence) -> bool:
    """Tell whether the gain's confidence interval ends at or below the smallest useful gain.

    A few runs that all have the same score rule out nothing, since a success may just be rare.
    """
    scores, high = [*evidence.scores, *evidence.baseline], evidence.gain.high
    if high is None or (all_tie(scores) and len(scores) < 2 * _FEWEST_SEEDS):
        return False
    return high <= smallest_useful_gain(evidence)


def seeds_to_settle(evidence: Evidence) -> int:
    """Estimate how many seeds the variant and the baseline each need for a conclusive result.

    This is the sample size with 80% power to show the observed gain or to rule out a useful one,
    whichever is easier. It is at least 5, and at least 1.5 times the present number of seeds.
    """
    observed, seeds = evidence.gain.mean or 0.0, max(len(evidence.scores), len(evidence.baseline))
    effect = max(observed, smallest_useful_gain(evidence) - observed)
    needed = 2 * (_ERRORS_FOR_POWER * _seed_std(evidence) / effect) ** 2 + 1 if effect else 0
    return max(math.ceil(needed), math.ceil(1.5 * seeds), _FEWEST_SEEDS)


def _seed_std(evidence: Evidence) -> float:
    """Return the standard deviation of scores between seeds, pooled over variant and baseline."""
    sides = [s for s in map(without_none, (evidence.scores, evidence.baseline)) if len(s) > 1]
    stds = [(measure_mean(side).error or 0) * math.sqrt(len(side)) for side in sides]
    return math.hypot(*stds) / math.sqrt(len(sides)) if sides else 0.0
