"""Decide whether an agent's return is poor, which `tune` both acts on and reports."""

from longstride.report.wording import number
from longstride.runtime.record import Measures
from longstride.stats.intervals import measure_mean, without_none
from longstride.stats.verdicts import is_tie

_CLEARLY = 2  # the standard errors by which an agent must beat a return


def standard_error(measures: Measures) -> float:
    """Return the standard error of an agent's mean return in evaluation, or 0 if it is unknown."""
    returns = without_none(each for _, each in measures.deployed_episodes)
    return measure_mean(returns).error or 0


def earns_clearly_more(measures: Measures, level: float) -> bool:
    """Tell whether an agent's return is above `level` by more than the noise of its episodes."""
    score = measures.deployed_return
    if score is None or is_tie(score, level):
        return False
    return score > level + _CLEARLY * standard_error(measures)


def shortfall(measures: Measures, untrained: float | None, threshold: float | None) -> str | None:
    """Return a sentence on why an agent's return is poor, or None if nothing shows that it is.

    A return is poor if it isn't clearly above the `untrained` one or that of random actions, or is
    below the `threshold` at which the environment counts as solved.
    """
    score = measures.deployed_return
    if score is None:
        return None
    if untrained is not None and not earns_clearly_more(measures, untrained):
        return f"That is no better than untrained, at {number(untrained)}."
    at_random = measures.random_return
    if at_random is not None and not earns_clearly_more(measures, at_random):
        return f"That is not clearly better than random actions, which earn {number(at_random)}."
    if threshold is not None and score < threshold:
        return f"That is below the {number(threshold)} at which the environment counts as solved."
    return None
