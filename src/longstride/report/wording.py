"""Format numbers, intervals and names, in the same way for the terminal and the report."""

import re
import textwrap

from longstride.stats.intervals import Estimate
from longstride.stats.verdicts import Gain

MISSING = "n/a"
_ALL_TIED = "0 (all scores are equal)"


def number(value: float | None, *, signed: bool = False) -> str:
    """Format a number to three significant digits, or as a whole number from 100 up.

    None gives "n/a". With `signed`, a positive number gets a plus sign.

    >>> number(0.12345), number(12345.6), number(2, signed=True)
    ('0.123', '12,346', '+2')
    """
    if value is None:
        return MISSING
    sign = "+" if signed else ""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def percent(share: float | None, *, signed: bool = False) -> str:
    """Format a fraction as a percentage with one decimal, such as "12.5%". None gives "n/a"."""
    return MISSING if share is None else f"{share:{'+' if signed else ''}.1%}"


def _is_all_tied(estimate: Estimate | None) -> bool:
    """Tell whether an estimate is a gain between scores that were all equal.

    Its interval then has no width, which must not be shown as if the gain were known to be 0.
    """
    return isinstance(estimate, Gain) and estimate.low == estimate.high == 0


def interval(estimate: Estimate | None, *, signed: bool = False) -> str:
    """Format an estimate as "mean [low, high]", or as its mean if it has no interval."""
    if _is_all_tied(estimate):
        return _ALL_TIED
    if estimate is None or estimate.low is None:
        return number(estimate.mean if estimate else None, signed=signed)
    mean, low, high = (
        number(x, signed=signed) for x in (estimate.mean, estimate.low, estimate.high)
    )
    return f"{mean} [{low}, {high}]"


def confidence(level: float) -> str:
    """Format a confidence level as a percentage without rounding it, such as "97.5%"."""
    return f"{100 * level:.10g}%"


def interval_in_words(gain: Gain) -> str:
    """Format a gain for a sentence, such as "+1.2 (95% interval +0.4 to +2)"."""
    if _is_all_tied(gain):
        return _ALL_TIED
    mean, low, high = (number(end, signed=True) for end in (gain.mean, gain.low, gain.high))
    return (
        mean if gain.low is None else f"{mean} ({confidence(gain.level)} interval {low} to {high})"
    )


def brief(text: str) -> str:
    """Shorten each very long word of a text, such as a macro, by cutting out its middle.

    >>> brief("q with " + "LEFT,UP," * 30 + "FIRE and repeat 2")
    'q with LEFT,UP,LEFT,UP,LEFT,UP,LEFT,U…P,LEFT,UP,FIRE and repeat 2'
    """
    return re.sub(r"(?<!\S)(\S{30})\S{6,}(\S{14})", r"\1…\2", text)


def paragraph(text: str, indent: str = "") -> list[str]:
    """Break a text into lines that fit a terminal. All but the first begin with `indent`."""
    return textwrap.wrap(text, 79, subsequent_indent=indent, break_on_hyphens=False)


def time_in_words(seconds: float) -> str:
    """Format a time roughly, such as "90 minutes".

    The unit is the largest one of which the time has at least two. Anything shorter than two
    seconds is given as "2 seconds".
    """
    units = [(86_400, "days"), (3600, "hours"), (60, "minutes")]
    size, unit = next(((s, u) for s, u in units if seconds >= 2 * s), (1, "seconds"))
    return f"{max(2, seconds / size):,.0f} {unit}"
