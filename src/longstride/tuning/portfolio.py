"""The portfolio: the entries that `tune` races, and how each is fitted to a task.

An entry states its lengths in the task's own time scale, and its settings as changes to a
learner's defaults. Fitting it to a task gives a recipe, which has plain numbers.
"""

import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any, Literal

from pydantic import Field

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.inputs import Model
from longstride.integrations.zoo import from_zoo
from longstride.studies.configs import variant_for
from longstride.tuning.recipe import Recipe
from longstride.variant import Variant

Bracket = Literal["plain", "strides"]
BRACKETS: tuple[Bracket, ...] = ("plain", "strides")

_DECISIONS_IN_AN_EPISODE = 250  # at most, in the tasks that the learners' defaults are made for
_USUAL_STEPS = 100_000  # of a run, that those defaults are made for
_MOST_THINNING = 4  # of a replay learner's updates, unless the time scale is longer
_MOST_HOLDS = 18  # as many as an Atari game has actions
_USUAL_TIME_LIMIT = 1000


class Entry(Model):
    """A row of portfolio.toml."""

    learner: str
    settings: dict[str, Any] = Field(default_factory=dict)  # that replace the defaults
    times: dict[str, float] = Field(default_factory=dict)  # factors on the defaults
    horizon: float = 1  # a factor on the default horizon, which is 1 / (1 - gamma) time scales
    most_updates: int | None = None  # that a run should take, where each is costly
    repeat: float = 0  # in time scales
    least_repeat: int = 1  # in primitive steps
    durations: int = 1  # the longest, in repeats
    holds: int = 0  # Each action gets a macro that holds it for so many time scales.
    explore: str | None = None
    novelty: float = 0  # a factor on `novelty_bonus`


@functools.cache
def portfolio() -> dict[Bracket, dict[str, Entry]]:
    """Return each bracket's entries by name."""
    tables = _read("portfolio.toml")
    return {b: {name: Entry(**row) for name, row in tables[b].items()} for b in BRACKETS}


def entries_in_order(bracket: Bracket, is_continuous: bool) -> list[Entry]:
    """Return a bracket's entries, with the most useful first.

    Other learners fit continuous actions than discrete ones, so each kind has its own order.
    """
    names = _read("order.toml")["continuous" if is_continuous else "discrete"][bracket]
    return [portfolio()[bracket][name] for name in names]


@functools.cache
def _read(file_name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(file_name).read_text())


def time_scale(env: Environment) -> float:
    """Return the primitive steps in which the task changes about as much as a usual one in a step.

    A simulation that is controlled ten times as often has episodes of ten times as many steps. So
    the time scale is a 250th of an episode of random play, and at least one step. A task that
    observes only codes or pixels has no control rate, and always has the scale 1.
    """
    return max(1, env.episode_steps / _DECISIONS_IN_AN_EPISODE) if env.layout.has_amounts else 1


def novelty_bonus(env: Environment) -> float:
    """Return the bonus for a new cell: max(1 / time limit, mean absolute reward) / 4.

    With much more, an agent would rather wander than finish.
    """
    return max(1 / time_limit_of(env), env.usual_reward) / 4


def time_limit_of(env: Environment) -> int:
    """Return the most steps of an episode. Atari's limit is never reached, so it doesn't count."""
    known = env.args.get("max_episode_steps") or env.time_limit
    return known if known and env.family != "atari" else _USUAL_TIME_LIMIT


def fit(entry: Entry, plain: RunConfig) -> Recipe | None:
    """Fit an entry to a plain agent's learner and task, or return None if they can't take it.

    The learner need not be the entry's own. It then gets those changes that it has settings for.
    A setting that the user gave is never changed.
    """
    try:
        variant = _variant(entry, plain)
        recipe = Recipe.of(plain.learner, _changes(entry, plain, variant), variant)
        recipe.config(plain)
    except InputError:
        return None
    return recipe


def _variant(entry: Entry, plain: RunConfig) -> Variant:
    scale, table = time_scale(plain.env), dict[str, Any](explore=entry.explore)
    table["repeat"] = max(entry.least_repeat, round(entry.repeat * scale))
    table["durations"] = entry.durations
    if entry.holds:
        if not 0 < len(plain.action_names) <= _MOST_HOLDS:
            raise InputError("Holds need a few named actions.")
        table["macro"] = f"holds:{round(entry.holds * scale)}"
    settings: dict[str, Any] = {}
    if entry.novelty and "novelty" in _open_settings(plain):
        settings["novelty"] = float(f"{entry.novelty * novelty_bonus(plain.env):.1g}")
    if variant_for(plain, table).has_strides and can_pace(plain):
        settings["pace"] = "step"
    return variant_for(plain, table | {"settings": settings})


def can_pace(plain: RunConfig) -> bool:
    """Tell whether `tune` may give a variant as many gradient steps as the plain agent has."""
    return "pace" not in plain.given and not plain.settings.why_not_paced()


def _changes(entry: Entry, plain: RunConfig, variant: Variant) -> dict[str, Any]:
    settings, defaults, scale = plain.settings, _open_settings(plain), time_scale(plain.env)
    decisions = max(1, scale / variant.repeat)  # in one time scale
    # A longer run of a finer task learns from as many batches, each of which spans more steps.
    stretch = min(max(1, plain.steps / _USUAL_STEPS), scale)
    factors = dict.fromkeys(settings.counts_of_steps, stretch)
    factors |= dict.fromkeys(settings.spans_of_decisions, decisions)
    if entry.most_updates and entry.learner == plain.learner:
        updates = plain.steps * settings.sample_reuse / settings.minibatch_size
        factors["train_freq"] = min(
            max(1, updates / entry.most_updates), max(_MOST_THINNING, scale)
        )
    for key, factor in entry.times.items():
        factors[key] = factors.get(key, 1) * factor

    values = {key: _times(defaults.get(key), factor) for key, factor in factors.items()}
    values |= entry.settings
    if settings.warm_up_steps > plain.steps / 10 and plain.is_small:
        values["learning_starts"] = plain.steps // 10
    if (gae_lambda := values.get("gae_lambda", defaults.get("gae_lambda"))) is not None:
        values["gae_lambda"] = _rounded_discount(gae_lambda ** (1 / decisions))
    # Strides get the horizon that the plain agent has, in primitive steps.
    by_step = settings.discount == "step" or (
        variant.durations > 1 and settings.library == "longstride" and "discount" in defaults
    )
    each_step = 1 - (1 - settings.gamma) / (entry.horizon * scale)
    values["gamma"] = _rounded_discount(each_step ** (1 if by_step else variant.repeat))
    return {key: value for key, value in values.items() if defaults.get(key, value) != value}


def _open_settings(plain: RunConfig) -> Mapping[str, Any]:
    """Return the settings that `tune` may change, with their present values."""
    if plain.settings.family == "own":
        return {}
    present = dict(plain.settings)
    given = from_zoo(plain.learner, plain.given, present)
    return {key: value for key, value in present.items() if key not in given}


def _times(value: Any, factor: float) -> Any:
    """Multiply a positive number. Anything else, such as a schedule, stays as it is."""
    if type(value) not in (int, float) or value <= 0 or factor == 1:
        return value
    return max(1, round(value * factor)) if type(value) is int else float(f"{value * factor:.2g}")


def _rounded_discount(discount: float) -> float:
    """Round a discount to two digits of its distance from 1."""
    return round(1 - float(f"{1 - discount:.2g}"), 12)
