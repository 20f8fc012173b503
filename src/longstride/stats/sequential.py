"""Test a gain sequentially, adding seeds until the result is clear.

The scores are tested at a few interim analyses, such as after 5, 10, 15 and 20 seeds. These share
the error rate of a single test, so stopping early adds no false verdicts. A study that is extended
tests again on new seeds. Each such test is an attempt, and later attempts must meet stricter
limits.
"""

from typing import Literal, NamedTuple

from longstride.stats.intervals import LEVEL
from longstride.stats.verdicts import Gain, Scores, gain, verdict

Confirm = int | Literal["auto"]  # the seeds for each agent, or "auto" for a sequential test


class InterimAnalysis(NamedTuple):
    """One interim analysis: its number of seeds, and its stopping limits as one-sided p-values."""

    seeds: int  # for the variant, and as many for the baseline
    helps_below: float  # Below this p-value, the test stops with the verdict `helps`.
    gives_up_above: float  # Above this p-value, the test stops for futility.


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
    """Return the schedule of a test: after how many seeds it analyses, and with which limits.

    A number for `confirm` gives one analysis with that many seeds, and 0 gives none. "auto" gives
    the sequential schedule. If `most_seeds` cuts that short, the last analysis is at `most_seeds`
    and gets all of the error rate that is left.

    >>> interim_analyses("auto", 8)[-1]
    InterimAnalysis(seeds=8, helps_below=0.02, gives_up_above=1.0)
    """
    if confirm != "auto":
        return (InterimAnalysis(confirm, (1 - LEVEL) / 2, 1.0),) if confirm else ()
    if most_seeds is None or most_seeds >= _ANALYSES[-1].seeds:
        return _ANALYSES
    earlier = [analysis for analysis in _ANALYSES if analysis.seeds < most_seeds]
    left = (1 - LEVEL) / 2 - sum(analysis.helps_below for analysis in earlier)
    return (*earlier, InterimAnalysis(most_seeds, round(left, 6), 1.0))


def most_seeds(confirm: Confirm) -> int:
    """Return the largest number of seeds for each agent that a confirmation can use."""
    return _ANALYSES[-1].seeds if confirm == "auto" else confirm


def gain_at(
    analysis: InterimAnalysis, attempt: int, scores: Scores, baseline: Scores, metric: str
) -> Gain:
    """Estimate the gain of `scores` over `baseline`, at an interim analysis's confidence level.

    `attempt` counts the study's confirmations from 1, and later ones get a stricter level. The
    first may give a false `helps` 2.5% of the time, and the next ones 1%, 0.5%, 0.25% and so on,
    which stays under 5% in all.
    """
    share = 1.0 if attempt == 1 else 0.8 / 2 ** (min(attempt, 30) - 1)
    return gain(scores, baseline, metric, level=round(1 - 2 * share * analysis.helps_below, 14))


def is_futile(analysis: InterimAnalysis, estimate: Gain) -> bool:
    """Tell whether to stop for futility, because more seeds are unlikely to show a gain."""
    if estimate.mean is None or estimate.p_value is None:
        return False
    one_sided = estimate.p_value / 2 if estimate.mean > 0 else 1 - estimate.p_value / 2
    return one_sided > analysis.gives_up_above


def is_settled(analysis: InterimAnalysis, measured: Gain) -> bool:
    """Tell whether the test can stop: it has a verdict, it is futile, or scores are missing."""
    has_no_scores = measured.mean is None
    return has_no_scores or verdict(measured) != "inconclusive" or is_futile(analysis, measured)
