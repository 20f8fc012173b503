"""Define an explorer's settings and the named explorers, and parse the value of `--explore`.

The docs call an explorer's settings its facets. A named explorer, such as "ez-greedy", is only a
set of defaults for them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from longstride import plugins
from longstride.errors import InputError, choose, normalize_name
from longstride.exploration.triggers import TRIGGERS, TriggerKind
from longstride.inputs import Many, Model, Share, check, parse_pairs
from longstride.macros.parsing import Macro, parse_macros

Duration = Annotated[int, Field(ge=1, le=10**6)]
WHOLE_EPISODE = 2**62  # a period so long that only the episode's end stops it
# The triggers that never fire without a rate.
_BY_RATE = ("probability", "counter", "episode", normalize_name("value-promise"))


class ExplorerSettings(Model):
    """The settings of an explorer: when it explores, for how long, and with which actions."""

    start: Literal["exploit", "explore"] = "exploit"  # the mode in which an episode begins
    mode: Literal["uniform", "hold", "macro", "novelty", "noise"] = "uniform"  # how it explores
    macro: Macro = ()
    trigger: Any = "probability"  # a name from TRIGGERS, or the user's own
    rate: Share = 0.0  # the chance of entering explore mode, at a step outside it
    share: Share | None = None  # the target share of explore steps, which sets a blind rate
    duration: Many[Duration] | Literal["zeta", "episode"] = (1,)
    weights: Many[Annotated[float, Field(gt=0)]] | None = None  # the durations' relative odds
    max_duration: Duration = 100  # the cap of "zeta", where P(n) is proportional to n^-2
    k: Annotated[int, Field(ge=1, le=1000)] = 5  # the horizon of the trigger value-promise
    gamma: Share = 0.99  # that trigger's discount, where `observe` is given none
    bandit: Literal["rate", "duration"] | None = None  # what a bandit picks for each episode
    arms: Many[Annotated[float, Field(gt=0)]] = ()  # the values that the bandit picks among

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        """Raise ValueError if the settings contradict each other, or one lacks another it needs."""
        lists_durations = isinstance(self.duration, tuple)
        if not self.duration or (
            self.weights and not (lists_durations and len(self.weights) == len(self.duration))
        ):
            raise ValueError("An explorer needs a duration, and one weight for each if it has any")
        if self.mode == "macro" and not self.macro:
            raise ValueError("This explorer needs a macro to play, as in macro:LEFT,LEFT,FIRE")
        if self.share is not None and not self.can_aim_at_share:
            raise ValueError(
                "A share needs a blind trigger, a known duration and no bandit. Give a rate instead"
            )
        if bool(self.bandit) != bool(self.arms):
            raise ValueError("A bandit and its arms go together")
        if self.bandit == "rate" and max(self.arms) > 1:
            raise ValueError("The arms of a bandit over rates can't exceed 1")
        if self.bandit == "duration" and (
            self.mode == "macro" or any(arm % 1 for arm in self.arms)
        ):
            raise ValueError("A bandit over durations needs whole arms, and no macro")
        can_start = self.rate or self.start == "explore" or callable(self.trigger)
        if self.bandit == "duration" and not can_start:
            raise ValueError("A bandit over durations needs a rate, such as rate=0.01")
        return self

    @property
    def trigger_kind(self) -> TriggerKind:
        """Return the trigger's entry in `TRIGGERS`, or a new entry for a user's own trigger."""
        return TRIGGERS.get(self.trigger) or TriggerKind(self.trigger)

    @property
    def can_aim_at_share(self) -> bool:
        """Tell whether a rate can be computed that gives any desired share of explore steps.

        That needs a trigger that ignores observations, and no bandit. Periods must also have a
        known mean length, or else be whole episodes that start with the episode.
        """
        has_length = (self.duration == "episode") == self.trigger_kind.per_episode
        return self.trigger_kind.is_blind and has_length and not self.bandit

    def durations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lengths that an explore period may have, and their probabilities."""
        if self.mode == "macro" or self.duration == "episode":
            return np.array([len(self.macro) or WHOLE_EPISODE]), np.ones(1)
        if self.duration == "zeta":
            lengths = np.arange(1, self.max_duration + 1)
            weights = lengths**-2.0
        else:
            lengths = np.array(self.duration)
            weights = np.array(self.weights or [1] * len(self.duration))
        return lengths, weights / weights.sum()


class ExplorerKind(NamedTuple):
    """A built-in explorer's description, and its settings that differ from the defaults."""

    about: str
    facets: dict[str, Any]

    @property
    def plays_macro(self) -> bool:
        return self.facets.get("mode") == "macro"


EXPLORERS = {
    "greedy": ExplorerKind("never explores", {"trigger": "never"}),
    "monolithic": ExplorerKind("epsilon-greedy at 0.1", {"rate": 0.1}),
    "switching": ExplorerKind(
        "random actions for 5 to 25 steps, entered at a rate of 0.007",
        {"rate": 0.007, "duration": (5, 10, 15, 20, 25), "weights": (0.05, 0.2, 0.5, 0.2, 0.05)},
    ),
    "episodic": ExplorerKind(
        "random actions for one episode in ten",
        {"trigger": "episode", "rate": 0.1, "duration": "episode"},
    ),
    "ez-greedy": ExplorerKind(
        "holds one action for a heavy-tailed time",
        {"mode": "hold", "duration": "zeta", "share": 0.1},
    ),
    "informed": ExplorerKind(
        "switches when values break their promise",
        {"trigger": "value-promise", "rate": 0.01, "duration": 10},
    ),
    "adaptive": ExplorerKind(
        "a bandit picks each episode's rate",
        {"bandit": "rate", "arms": (0.1, 0.01, 0.001, 0.0001), "duration": 10},
    ),
    "macro": ExplorerKind("plays a given macro", {"mode": "macro", "share": 0.1}),
    "persistent": ExplorerKind(
        "for policy gradients: keeps the noise that samples an action for 1 to 32 decisions",
        {"mode": "noise", "trigger": "never", "duration": (1, 2, 4, 8, 16, 32)},
    ),
}


def split_explorer(value: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Split `switching:rate=0.01,duration=[5,10]`, or a table, into a name and its settings."""
    if isinstance(value, Mapping):
        given = dict(value)
        name, inline = split_explorer(str(given.pop("name", "")))
        return name, inline | given
    if not isinstance(value, str):
        raise InputError(f"{value!r} is not an explorer. Give a name, such as switching.")
    name, _, text = value.partition(":")
    name = choose("explorer", name, EXPLORERS)
    pairs = re.split(r"[,;](?=\s*\w+\s*=)", text) if text.strip() else []
    if EXPLORERS[name].plays_macro and pairs and "=" not in pairs[0]:
        pairs[0] = f"macro=[{pairs[0]}]" if pairs[0].strip().isdigit() else f"macro={pairs[0]}"
    return name, {key.lower(): each for key, each in parse_pairs(pairs).items()}


def explorer_settings(
    name: str, given: Mapping[str, Any], action_names: Sequence[str]
) -> ExplorerSettings:
    """Return the checked settings of a named explorer, with the `given` ones overriding its own.

    `action_names` is needed to parse a macro. "epsilon" is accepted as another name for "share".
    """
    given = dict(given)
    if name == "persistent" and (others := given.keys() - {"duration", "weights", "max_duration"}):
        raise InputError(f"persistent takes duration, weights and max_duration, not {min(others)}.")
    if name != "persistent" and given.get("mode") == "noise":
        raise InputError("The mode noise is the explorer persistent's own.")
    if "epsilon" in given:
        given["share"] = given.pop("epsilon")
    if "rate" in given and "share" in given:
        raise InputError(f"Give {name} a rate or a share, not both: each decides the other.")
    values = dict(EXPLORERS[name].facets)
    if {"rate", "bandit"} & given.keys():
        values.pop("share", None)
    if "duration" in given:
        values.pop("weights", None)
    values |= given
    if values.get("bandit") == "rate" and "rate" in given:
        raise InputError(f"The bandit of {name} picks the rate. Give it arms instead.")
    if values.get("macro") is not None:
        macros = parse_macros(values["macro"], action_names)
        if len(macros) != 1 or values.get("mode") != "macro":
            raise InputError("An explorer takes one macro, and only with the mode macro.")
        values["macro"] = macros[0]
    trigger = values.get("trigger", "probability")
    is_named = isinstance(trigger, str) and ":" not in trigger
    values["trigger"] = (
        choose("trigger", trigger, TRIGGERS) if is_named else plugins.load(trigger, "trigger")
    )
    return check(ExplorerSettings, values, f"{name} setting")


class NamedExplorer(NamedTuple):
    """An explorer's settings, together with the text by which the user asked for it."""

    name: str  # the text that `--explore` takes and that results show
    settings: ExplorerSettings
    has_own_rate: bool  # whether the user gave it a rate or a share

    def at_share(self, share: float | None) -> "NamedExplorer":
        """Return a copy that aims at this share of explore steps.

        The explorer is returned unchanged if `share` is None, if the user gave it a rate or a
        share, or if it can't aim at a share.
        """
        if share is None or self.has_own_rate or not self.settings.can_aim_at_share:
            return self
        return self._replace(settings=self.settings.model_copy(update={"share": share}))


def parse_explorer(
    value: str | Mapping[str, Any], action_names: Sequence[str], macros: Sequence[Macro] = ()
) -> NamedExplorer:
    """Parse a value of `--explore`, such as "switching:rate=0.01", into a `NamedExplorer`.

    If the explorer `macro` is given no macro to play, it gets the first of `macros`.
    """
    kind, given = split_explorer(value)
    texts = [f"{k}={plugins.name_of(v) if callable(v) else v}" for k, v in given.items()]
    name = f"{kind}:{','.join(texts)}" if given else kind
    if EXPLORERS[kind].plays_macro and macros:
        given.setdefault("macro", macros[0])
    has_own_rate = bool({"rate", "share", "epsilon"} & given.keys())
    return NamedExplorer(name, explorer_settings(kind, given, action_names), has_own_rate)


def idle_explorer_settings(
    name: str, given: Mapping[str, Any], *, has_discounts: bool
) -> list[str]:
    """Return a warning for each of the `given` settings that has no effect on the named explorer.

    `has_discounts` says that a learner passes its own discounts to the explorer at every step.
    """
    facets = {**EXPLORERS[name].facets, **given}
    trigger, duration = facets.get("trigger", "probability"), facets.get("duration")
    trigger = normalize_name(trigger) if isinstance(trigger, str) else trigger
    reasons: dict[str, str] = {}

    def mark_idle(keys: str, reason: str) -> None:
        reasons.update(dict.fromkeys(keys.split(), reason))

    if trigger != normalize_name("value-promise"):
        mark_idle("k", "only the trigger value-promise has a horizon")
    if trigger in map(normalize_name, ("probability", "counter", "episode", "never")):
        mark_idle("gamma", "its trigger takes no discount")
    elif has_discounts:
        mark_idle("gamma", "the learner's own discount is used. Set the learner's gamma")
    if duration != "zeta":
        mark_idle("max_duration", "it only bounds duration=zeta")
    if facets.get("bandit") == "duration":
        mark_idle("duration weights max_duration", "the bandit picks the duration from its arms")
    if facets.get("mode") == "macro":
        mark_idle("duration weights max_duration", "an explore period lasts as long as the macro")
    if facets.get("mode") == "hold" and duration in (None, 1) and "bandit" not in facets:
        mark_idle("mode", "a hold of one step is a uniform draw. Give a duration")
    has_rate = facets.get("rate") or facets.get("share") or facets.get("bandit")
    if trigger in _BY_RATE and not has_rate:
        mark_idle("trigger", "it has no rate to fire at")
    if trigger == "never":
        mark_idle("rate", "its trigger never fires. Use monolithic")
        if facets.get("bandit") == "rate":
            mark_idle("bandit arms", "its trigger never fires")
        if facets.get("start") != "explore" and name != "persistent":
            mark_idle("mode macro duration weights max_duration bandit arms", "it never explores")
    return [f"{name}:{key} has no effect: {reasons[key]}." for key in given if key in reasons]
