"""Turn a measured gain into advice on what to do next. docs/verdicts.md gives the reasons."""

import math
from dataclasses import dataclass
from typing import Literal

from longstride.stats.curves import Length
from longstride.stats.intervals import measure_mean, present
from longstride.stats.verdicts import Gain, Scores, Verdict, all_tie, verdict

Advice = Literal["use", "more-seeds", "more-steps", "fewer-steps", "keep-plain"]

STEP_FACTOR = 3  # by which to lengthen or shorten runs
_ERRORS_FOR_POWER = 2.8  # a gain of this many standard errors is found 4 times in 5
_FEWEST_SEEDS = 5


@dataclass(frozen=True)
class Evidence:
    scores: Scores
    baseline: Scores
    gain: Gain
    verdict: Verdict
    length: Length | None = None
    rise: float | None = None  # of the plain agent, where it learnt
    is_futile: bool = False  # a confirmation in steps gave up
    deployed: Gain | None = None  # in the return of the agents as they would be deployed

    @property
    def is_worse_deployed(self) -> bool:
        return self.deployed is not None and verdict(self.deployed) == "hurts"


def advise(evidence: Evidence) -> Advice:
    if evidence.verdict != "inconclusive":
        is_better = evidence.verdict == "helps" and not evidence.is_worse_deployed
        return "use" if is_better else "keep-plain"
    has_no_score = any(s and not len(present(s)) for s in (evidence.scores, evidence.baseline))
    if evidence.length == "too short" or has_no_score:
        return "more-steps"
    if evidence.length == "too long" and "auc" not in evidence.gain.metric:
        return "fewer-steps"
    if evidence.is_futile or evidence.is_worse_deployed or rules_out_a_gain(evidence):
        return "keep-plain"
    return "more-seeds"


def smallest_useful_gain(evidence: Evidence) -> float:
    """Return the smallest gain that matters in practice.

    It is a tenth of what the plain agent learns, or else a twentieth of its score, and at least
    half of the standard deviation between seeds.
    """
    level = abs(measure_mean(present(evidence.baseline)).mean or 0.0)
    return max(level / 20 if evidence.rise is None else evidence.rise / 10, _seed_std(evidence) / 2)


def rules_out_a_gain(evidence: Evidence) -> bool:
    """Tell whether the interval excludes any useful gain.

    A few equal scores rule out nothing, since a success may be rare.
    """
    scores, high = [*evidence.scores, *evidence.baseline], evidence.gain.high
    if high is None or (all_tie(scores) and len(scores) < 2 * _FEWEST_SEEDS):
        return False
    return high <= smallest_useful_gain(evidence)


def seeds_to_settle(evidence: Evidence) -> int:
    """Estimate the seeds a side needed to show the observed gain, or to rule out a useful one."""
    seen, seeds = evidence.gain.mean or 0.0, max(len(evidence.scores), len(evidence.baseline))
    distance = max(seen, smallest_useful_gain(evidence) - seen)
    needed = 2 * (_ERRORS_FOR_POWER * _seed_std(evidence) / distance) ** 2 + 1 if distance else 0
    return max(math.ceil(needed), math.ceil(1.5 * seeds), _FEWEST_SEEDS)


def _seed_std(evidence: Evidence) -> float:
    """Return the standard deviation between seeds."""
    sides = [s for s in map(present, (evidence.scores, evidence.baseline)) if len(s) > 1]
    errors = [(measure_mean(side).error or 0) * math.sqrt(len(side)) for side in sides]
    return math.hypot(*errors) / math.sqrt(len(sides)) if sides else 0.0
