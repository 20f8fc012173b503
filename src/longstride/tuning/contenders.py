"""The field of a race: the learners that `tune` may use on a task, and the recipes for them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.errors import InputError, fold
from longstride.learners import learner_kind, learner_name
from longstride.studies.configs import plain_config
from longstride.studies.routing import learner_keys, names_given, route_settings
from longstride.studies.settings import TuneStudy
from longstride.tuning.mined import Episodes, mined_recipes
from longstride.tuning.portfolio import BRACKETS, Bracket, entries_in_order, fit, portfolio
from longstride.tuning.recipe import Recipe
from longstride.variant import PLAIN

AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class Field:
    name: str  # of the one learner that the user named, or AUTO
    configs: Mapping[str, RunConfig]  # of each learner's plain agent
    given: Mapping[str, Mapping[str, Any]]  # the user's settings, for each learner
    is_tuned: bool = False  # The settings are from a file, and stay as they are.
    notes: tuple[str, ...] = ()
    demos: Episodes = ()

    @property
    def first(self) -> RunConfig:
        return next(iter(self.configs.values()))

    def with_demos(self, demos: Episodes) -> "Field":
        return dataclasses.replace(self, demos=demos)

    def with_steps(self, steps: int) -> "Field":
        configs = {learner: each.with_steps(steps) for learner, each in self.configs.items()}
        return dataclasses.replace(self, configs=configs)

    def recipes(self) -> dict[Bracket, list[Recipe]]:
        """Return each bracket's recipes, with the likeliest first. Macros from demos lead."""
        plain, strides = (self._fitted(bracket) for bracket in BRACKETS)
        first = plain[0]
        from_demos = mined_recipes(first, first, self.configs[first.learner], self.demos)
        return {"plain": plain, "strides": [*from_demos, *strides]}

    def _fitted(self, bracket: Bracket) -> list[Recipe]:
        entries = entries_in_order(bracket, self.first.is_continuous)
        if self.name == AUTO:
            own = (each for each in entries if each.learner in self.configs)
            return _distinct(bracket, (fit(each, self.configs[each.learner]) for each in own))
        # A named learner starts from its own settings, and borrows every entry that it can take.
        plain, family = self.first, self.first.settings.family
        entries.sort(key=lambda each: learner_kind(each.learner).settings.family != family)
        fitted = [Recipe(plain.learner), *filter(None, (fit(each, plain) for each in entries))]
        if self.is_tuned:
            fitted = [each._replace(changes=()) for each in fitted]
        return _distinct(bracket, fitted)


def field_of(study: TuneStudy, env: Environment) -> Field:
    is_auto = isinstance(study.learner, str) and fold(study.learner) == AUTO
    learners = raced_learners() if is_auto else [learner_name(study.learner)]
    given = route_settings(study.settings, learner_keys(*learners), named_only=["surrogate"])
    notes = [
        f"surrogate.{key} has no effect: only search has one." for key in given.pop("surrogate")
    ]
    if is_auto:
        learners = _fitting_learners(study, env)
        for other in [each for each in given if each not in learners]:
            del given[other]
            if any(fold(key.partition(".")[0]) == other for key in study.settings):
                notes.append(
                    f"The settings of {other} have no effect: it is not raced on {env.name}."
                )
    configs = {
        learner: plain_config(study, env, learner, {"score": "evaluation"} | given[learner])
        for learner in learners
    }
    name, is_tuned = AUTO if is_auto else learners[0], study.settings_file is not None
    field = Field(name, configs, given, is_tuned, tuple(notes))
    return field.with_steps(field.first.steps)


def raced_learners() -> list[str]:
    """Return the learners that the portfolio has entries for, in its order."""
    entries = (entry for bracket in BRACKETS for entry in portfolio()[bracket].values())
    return list(dict.fromkeys(entry.learner for entry in entries))


def _fitting_learners(study: TuneStudy, env: Environment) -> list[str]:
    """Return the learners that take the environment, and that have all the settings given.

    One that would need a codebook is left out where another keeps the Box as it is. On images only
    on-policy learners are raced, since a replay's frames are too many to store at each rung.
    """
    configs: dict[str, RunConfig] = {}
    for learner in raced_learners():
        with contextlib.suppress(InputError):
            configs[learner] = plain_config(study, env, learner, {})
    keeps_box = any(each.is_continuous for each in configs.values())
    suited = [
        learner
        for learner, each in configs.items()
        if each.is_continuous == keeps_box
        if each.settings.family == "on-policy" or not env.layout.image_side
    ]

    def has_all_settings(learner: str) -> bool:
        names = set(names_given(study.settings, learner)) - {*raced_learners(), "surrogate"}
        return names <= learner_kind(learner).settings.model_fields.keys()

    # If none is left, the first one's refusal says why.
    return [*filter(has_all_settings, suited)] or suited or raced_learners()[:1]


def _distinct(bracket: Bracket, recipes: Iterable[Recipe | None]) -> list[Recipe]:
    """Drop repeats, entries that didn't fit, and those that fitting left without a variant."""
    kept: list[Recipe] = []
    for recipe in recipes:
        if recipe and recipe not in kept and (recipe.variant == PLAIN) == (bracket == "plain"):
            kept.append(recipe)
    return kept
