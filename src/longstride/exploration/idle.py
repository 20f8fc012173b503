"""The settings that an explorer accepts, but that its other facets leave without effect."""

from collections.abc import Mapping
from typing import Any

from longstride.errors import fold
from longstride.exploration.settings import EXPLORERS

_BY_RATE = ("probability", "counter", "episode", fold("value-promise"))


def idle_facets(name: str, given: Mapping[str, Any], *, has_discounts: bool) -> list[str]:
    """A warning for each. A learner `has_discounts`, which it tells the explorer at every step."""
    facets = {**EXPLORERS[name].facets, **given}
    trigger, duration = facets.get("trigger", "probability"), facets.get("duration")
    trigger = fold(trigger) if isinstance(trigger, str) else trigger
    reasons: dict[str, str] = {}

    def note(keys: str, reason: str) -> None:
        reasons.update(dict.fromkeys(keys.split(), reason))

    if trigger != fold("value-promise"):
        note("k", "only the trigger value-promise has a horizon")
    if trigger in map(fold, ("probability", "counter", "episode", "never")):
        note("gamma", "its trigger takes no discount")
    elif has_discounts:
        note("gamma", "the learner's own discount is used. Set the learner's gamma")
    if duration != "zeta":
        note("max_duration", "it only bounds duration=zeta")
    if facets.get("bandit") == "duration":
        note("duration weights max_duration", "the bandit picks the duration from its arms")
    if facets.get("mode") == "macro":
        note("duration weights max_duration", "an explore period lasts as long as the macro")
    if facets.get("mode") == "hold" and duration in (None, 1) and "bandit" not in facets:
        note("mode", "a hold of one step is a uniform draw. Give a duration")
    has_rate = facets.get("rate") or facets.get("share") or facets.get("bandit")
    if trigger in _BY_RATE and not has_rate:
        note("trigger", "it has no rate to fire at")
    if trigger == "never":
        note("rate", "its trigger never fires. Use monolithic")
        if facets.get("bandit") == "rate":
            note("bandit arms", "its trigger never fires")
        if facets.get("start") != "explore":
            note("mode macro duration weights max_duration bandit arms", "it never explores")
    return [f"{name}:{key} has no effect: {reasons[key]}." for key in given if key in reasons]
