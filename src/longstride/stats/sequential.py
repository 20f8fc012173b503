"""Test a gain in stages, and more than once, with no more false verdicts than one look gives."""

from typing import Literal, NamedTuple

from longstride.stats.intervals import LEVEL
from longstride.stats.verdicts import Gain, Scores, gain, verdict

Confirm = int | Literal["auto"]  # seeds a side


class Look(NamedTuple):
    """One interim analysis: its number of seeds, and its stopping limits as one-sided p-values."""

    seeds: int
    helps_below: float
    gives_up_above: float


# Together these give a false `helps` 1 time in 40.
_LOOKS = (Look(5, 0.005, 0.6), Look(10, 0.009, 0.3), Look(15, 0.010, 0.15), Look(20, 0.013, 1.0))


def looks_of(confirm: Confirm, most_seeds: int | None = None) -> tuple[Look, ...]:
    """With a limit on the seeds, the last look is at that limit, and gets all the error left.

    >>> looks_of("auto", 8)[-1]
    Look(seeds=8, helps_below=0.02, gives_up_above=1.0)
    """
    if confirm != "auto":
        return (Look(confirm, (1 - LEVEL) / 2, 1.0),) if confirm else ()
    if most_seeds is None or most_seeds >= _LOOKS[-1].seeds:
        return _LOOKS
    earlier = [look for look in _LOOKS if look.seeds < most_seeds]
    left = (1 - LEVEL) / 2 - sum(look.helps_below for look in earlier)
    return (*earlier, Look(most_seeds, round(left, 6), 1.0))


def most_seeds(confirm: Confirm) -> int:
    return _LOOKS[-1].seeds if confirm == "auto" else confirm


def gain_at(look: Look, attempt: int, scores: Scores, baseline: Scores, metric: str) -> Gain:
    """Measure the gain at the confidence level that this look and attempt are allowed.

    Later attempts get 1%, 0.5%, 0.25% and so on, which with the first's 2.5% stay under 5%.
    """
    share = 1.0 if attempt == 1 else 0.8 / 2 ** (min(attempt, 30) - 1)
    return gain(scores, baseline, metric, level=round(1 - 2 * share * look.helps_below, 14))


def is_futile(look: Look, measured: Gain) -> bool:
    """Tell whether to stop for futility, because more seeds are unlikely to show a gain."""
    if measured.mean is None or measured.p_value is None:
        return False
    one_sided = measured.p_value / 2 if measured.mean > 0 else 1 - measured.p_value / 2
    return one_sided > look.gives_up_above


def is_settled(look: Look, measured: Gain) -> bool:
    has_no_scores = measured.mean is None
    return has_no_scores or verdict(measured) != "inconclusive" or is_futile(look, measured)
