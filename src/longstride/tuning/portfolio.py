"""Read the portfolio, the list of entries that `tune` races, and fit an entry to a task.

An entry states its lengths in the task's time scale (see `time_scale`), and its settings as changes
to a learner's defaults. So one entry serves tasks with very different control rates. Fitting it to
a task gives a recipe, which has concrete numbers.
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

# The learners' defaults are made for episodes of up to 250 decisions, and runs of 100,000 steps.
_DECISIONS_IN_AN_EPISODE = 250
_USUAL_STEPS = 100_000
# `most_updates` may multiply `train_freq` by up to this factor, or by the time scale if it is more.
_MOST_THINNING = 4
_MOST_HOLDS = 18  # the most actions that each get a macro which holds them; Atari has this many
_USUAL_TIME_LIMIT = 1000  # the steps that are assumed where an episode's limit is unknown


class Entry(Model):
    """A row of portfolio.toml: a learner, its settings and strides, not yet fitted to a task."""

    learner: str
    settings: dict[str, Any] = Field(default_factory=dict)  # values that replace the defaults
    times: dict[str, float] = Field(default_factory=dict)  # factors that multiply the defaults
    horizon: float = 1  # a factor on the default horizon, which is 1 / (1 - gamma) time scales
    most_updates: int | None = None  # `train_freq` is raised to keep a run near this many updates.
    repeat: float = 0  # how long each action lasts, in time scales
    least_repeat: int = 1  # a lower bound on that repeat, in primitive steps
    durations: int = 1  # the longest duration that the agent can pick, in repeats
    holds: int = 0  # Each action gets a macro that holds it for so many time scales.
    explore: str | None = None  # an explorer, as --explore takes it
    novelty: float = 0  # a factor on `novelty_bonus`


@functools.cache
def portfolio() -> dict[Bracket, dict[str, Entry]]:
    """Return the entries of portfolio.toml, by bracket and then by name."""
    tables = _read("portfolio.toml")
    return {b: {name: Entry(**row) for name, row in tables[b].items()} for b in BRACKETS}


def entries_in_order(bracket: Bracket, is_continuous: bool) -> list[Entry]:
    """Return a bracket's entries in the order of order.toml, which has the most useful first.

    Continuous and discrete actions suit different learners, so each has an order of its own.
    """
    names = _read("order.toml")["continuous" if is_continuous else "discrete"][bracket]
    return [portfolio()[bracket][name] for name in names]


@functools.cache
def _read(file_name: str) -> dict[str, Any]:
    """Parse one of this package's TOML files."""
    return tomllib.loads(resources.files(__package__).joinpath(file_name).read_text())


def time_scale(env: Environment) -> float:
    """Return how many primitive steps of this task correspond to one step of a typical task.

    A simulation that is controlled ten times as often has episodes of ten times as many steps. So
    the time scale is a 250th of the length of an episode of random play, and at least 1. A task
    that observes only discrete codes or pixels has no control rate, and always has the scale 1.
    """
    return (
        max(1, env.episode_steps / _DECISIONS_IN_AN_EPISODE)
        if env.layout.needs_standardizing
        else 1
    )


def novelty_bonus(env: Environment) -> float:
    """Return the bonus for reaching a new cell of the observations, scaled to the task's rewards.

    It is max(1 / time limit, mean absolute reward) / 4. With much more, an agent would rather
    wander than finish.
    """
    return max(1 / time_limit_of(env), env.mean_absolute_reward) / 4


def time_limit_of(env: Environment) -> int:
    """Return the most steps that an episode can last, or 1000 if that is unknown.

    Atari games get 1000 too, since their own limit is never reached.
    """
    known = env.args.get("max_episode_steps") or env.time_limit
    return known if known and env.family != "atari" else _USUAL_TIME_LIMIT


def fit(entry: Entry, plain: RunConfig) -> Recipe | None:
    """Return the recipe that an entry gives for the learner and task of the config `plain`.

    The result is None if that learner or task can't take the entry. The learner need not be the
    entry's own: another one gets those changes that it has settings for. A setting that the user
    gave is never changed.
    """
    try:
        variant = _variant(entry, plain)
        recipe = Recipe.of(plain.learner, _changes(entry, plain, variant), variant)
        recipe.config(plain)  # This raises if the learner refuses the settings or the variant.
    except InputError:
        return None
    return recipe


def _variant(entry: Entry, plain: RunConfig) -> Variant:
    """Return an entry's strides, explorer and novelty bonus as a variant, scaled to the task."""
    scale, table = time_scale(plain.env), dict[str, Any](explore=entry.explore)
    table["repeat"] = max(entry.least_repeat, round(entry.repeat * scale))
    table["durations"] = entry.durations
    if entry.holds:
        if not 0 < len(plain.action_names) <= _MOST_HOLDS:
            raise InputError("Holds need a few named actions.")
        table["macro"] = f"holds:{round(entry.holds * scale)}"
    settings: dict[str, Any] = {}
    if entry.novelty and "novelty" in _tunable_settings(plain):
        settings["novelty"] = float(f"{entry.novelty * novelty_bonus(plain.env):.1g}")
    if variant_for(plain, table).has_strides and can_pace(plain):
        settings["pace"] = "step"
    return variant_for(plain, table | {"settings": settings})


def can_pace(plain: RunConfig) -> bool:
    """Tell whether `tune` may set `pace="step"`.

    The learner must support it, and the user must not have set `pace`. That setting gives an agent
    with strides as many gradient steps as the plain agent, although it makes fewer decisions.
    """
    return "pace" not in plain.given and not plain.settings.why_not_paced()


def _changes(entry: Entry, plain: RunConfig, variant: Variant) -> dict[str, Any]:
    """Return the settings that an entry changes for this learner and task, with their new values.

    Besides the entry's own changes, the discount, GAE's lambda and the sizes of batches are adapted
    to the task's time scale. Settings that the user gave or the learner lacks are left out, as are
    those that keep their value.
    """
    settings, defaults, scale = plain.settings, _tunable_settings(plain), time_scale(plain.env)
    decisions = max(1, scale / variant.repeat)  # the decisions in one time scale
    # If a finely controlled task gets a longer run, the number of batches stays the same, and each
    # batch spans more steps.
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
    # An agent with strides gets the same horizon in primitive steps as a plain one. So where gamma
    # applies to a decision, it is the discount of a primitive step to the power of the repeat.
    discounts_by_step = settings.discount == "step" or (
        variant.durations > 1 and settings.library == "longstride" and "discount" in defaults
    )
    step_gamma = 1 - (1 - settings.gamma) / (entry.horizon * scale)
    values["gamma"] = _rounded_discount(step_gamma ** (1 if discounts_by_step else variant.repeat))
    return {key: value for key, value in values.items() if defaults.get(key, value) != value}


def _tunable_settings(plain: RunConfig) -> Mapping[str, Any]:
    """Return the settings that `tune` may change, with their present values.

    Those are all that the user didn't give. A user's own trainer has none.
    """
    if plain.settings.family == "own":
        return {}
    present = dict(plain.settings)
    given = from_zoo(plain.learner, plain.given, present)
    return {key: value for key, value in present.items() if key not in given}


def _times(value: Any, factor: float) -> Any:
    """Return a setting times `factor`, as an integer of at least 1 or a float of two digits.

    Anything but a positive number, such as a schedule, is returned unchanged.
    """
    if type(value) not in (int, float) or value <= 0 or factor == 1:
        return value
    return max(1, round(value * factor)) if type(value) is int else float(f"{value * factor:.2g}")


def _rounded_discount(discount: float) -> float:
    """Round a discount so that 1 - discount has two significant digits, as 0.99876 to 0.9988."""
    return round(1 - float(f"{1 - discount:.2g}"), 12)
