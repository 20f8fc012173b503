"""Test a gain in stages, and more than once, with no more false verdicts than one look gives."""

from typing import Literal, NamedTuple

from longstride.stats.intervals import LEVEL
from longstride.stats.verdicts import Gain, Scores, gain, verdict

Confirm = int | Literal["auto"]  # seeds a side


class InterimAnalysis(NamedTuple):
    """One interim analysis: its number of seeds, and its stopping limits as one-sided p-values."""

    seeds: int
    helps_below: float
    gives_up_above: float


# Together these give a false `helps` 1 time in 40.
_ANALYSES = (
    InterimAnalysis(5, 0.005, 0.6),
    InterimAnalysis(10, 0.009, 0.3),
    InterimAnalysis(15, 0.010, 0.15),
    InterimAnalysis(20, 0.013, 1.0),
)


def interim_analyses(
    confirm: Confirm, most_seeds: int | None = None
) -> tuple[InterimAnalysis, ...]:
    """With a limit on the seeds, the last look is at that limit, and gets all the error left.

    >>> interim_analyses("auto", 8)[-1]
    Look(seeds=8, helps_below=0.02, gives_up_above=1.0)
    """
    if confirm != "auto":
        return (InterimAnalysis(confirm, (1 - LEVEL) / 2, 1.0),) if confirm else ()
    if most_seeds is None or most_seeds >= _ANALYSES[-1].seeds:
        return _ANALYSES
    earlier = [analysis for analysis in _ANALYSES if analysis.seeds < most_seeds]
    left = (1 - LEVEL) / 2 - sum(analysis.helps_below for analysis in earlier)
    return (*earlier, InterimAnalysis(most_seeds, round(left, 6), 1.0))


def most_seeds(confirm: Confirm) -> int:
    return _ANALYSES[-1].seeds if confirm == "auto" else confirm


def gain_at(
    analysis: InterimAnalysis, attempt: int, scores: Scores, baseline: Scores, metric: str
) -> Gain:
    """Measure the gain at the confidence level that this look and attempt are allowed.

    Later attempts get 1%, 0.5%, 0.25% and so on, which with the first's 2.5% stay under 5%.
    """
    share = 1.0 if attempt == 1 else 0.8 / 2 ** (min(attempt, 30) - 1)
    return gain(scores, baseline, metric, level=round(1 - 2 * share * analysis.helps_below, 14))


def is_futile(analysis: InterimAnalysis, measured: Gain) -> bool:
    """Tell whether to stop for futility, because more seeds are unlikely to show a gain."""
    if measured.mean is None or measured.p_value is None:
        return False
    one_sided = measured.p_value / 2 if measured.mean > 0 else 1 - measured.p_value / 2
    return one_sided > analysis.gives_up_above


def is_settled(analysis: InterimAnalysis, measured: Gain) -> bool:
    has_no_scores = measured.mean is None
    return has_no_scores or verdict(measured) != "inconclusive" or is_futile(analysis, measured)
