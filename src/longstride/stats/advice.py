"""From a gain to what to do next. docs/methods.md gives the reasons."""

import math
from dataclasses import dataclass
from typing import Literal

from longstride.stats.curves import Length
from longstride.stats.intervals import measure_mean, present
from longstride.stats.verdicts import Gain, Scores, Verdict, all_tie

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
    is_hopeless: bool = False  # a confirmation in steps gave up


def advise(evidence: Evidence) -> Advice:
    if evidence.verdict != "inconclusive":
        return "use" if evidence.verdict == "helps" else "keep-plain"
    has_no_score = any(s and not len(present(s)) for s in (evidence.scores, evidence.baseline))
    if evidence.length == "too short" or has_no_score:
        return "more-steps"
    if evidence.length == "too long" and evidence.gain.metric != "auc":
        return "fewer-steps"
    if evidence.is_hopeless or rules_out_a_gain(evidence):
        return "keep-plain"
    return "more-seeds"


def worth_having(evidence: Evidence) -> float:
    """A tenth of what the plain agent learns, or else a twentieth of its score, and at least half
    of what the choice of seed changes."""
    level = abs(measure_mean(present(evidence.baseline)).mean or 0.0)
    return max(level / 20 if evidence.rise is None else evidence.rise / 10, _spread(evidence) / 2)


def rules_out_a_gain(evidence: Evidence) -> bool:
    """A few equal scores rule out nothing: a success may be rare."""
    scores, high = [*evidence.scores, *evidence.baseline], evidence.gain.high
    if high is None or (all_tie(scores) and len(scores) < 2 * _FEWEST_SEEDS):
        return False
    return high <= worth_having(evidence)


def seeds_to_settle(evidence: Evidence) -> int:
    """The seeds a side that would probably show the gain that was seen, or else rule out one that
    is worth having."""
    seen, now = evidence.gain.mean or 0.0, max(len(evidence.scores), len(evidence.baseline))
    distance = max(seen, worth_having(evidence) - seen)
    needed = 2 * (_ERRORS_FOR_POWER * _spread(evidence) / distance) ** 2 + 1 if distance else 0
    return max(math.ceil(needed), math.ceil(1.5 * now), _FEWEST_SEEDS)


def _spread(evidence: Evidence) -> float:
    """The standard deviation between seeds."""
    sides = [s for s in map(present, (evidence.scores, evidence.baseline)) if len(s) > 1]
    errors = [(measure_mean(side).error or 0) * math.sqrt(len(side)) for side in sides]
    return math.hypot(*errors) / math.sqrt(len(sides)) if sides else 0.0
