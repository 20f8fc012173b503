"""Choose the learners that `tune` may use on a task, and fit the portfolio's entries to them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.errors import InputError, normalize_name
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
class RaceSetup:
    """The learners that take part in a race, with what is needed to make their recipes."""

    name: str  # the learner that the user named, or AUTO
    configs: Mapping[str, RunConfig]  # the config of each learner's plain agent
    given: Mapping[str, Mapping[str, Any]]  # the user's settings, for each learner
    keeps_settings: bool = False  # whether the settings came from a file, and so aren't raced
    notes: tuple[str, ...] = ()  # warnings about settings that have no effect
    demos: Episodes = ()  # the user's episodes, to mine macros from

    @property
    def first(self) -> RunConfig:
        """The first learner's plain config. All learners share its environment and steps."""
        return next(iter(self.configs.values()))

    def with_demos(self, demos: Episodes) -> "RaceSetup":
        return dataclasses.replace(self, demos=demos)

    def with_steps(self, steps: int) -> "RaceSetup":
        """Return a copy in which every learner's runs last this many primitive steps."""
        configs = {learner: each.with_steps(steps) for learner, each in self.configs.items()}
        return dataclasses.replace(self, configs=configs)

    def recipes(self) -> dict[Bracket, list[Recipe]]:
        """Return each bracket's recipes, with the most promising first.

        Recipes with macros mined from the user's demos come first in the bracket with strides.
        """
        plain, strides = (self._fitted(bracket) for bracket in BRACKETS)
        first = plain[0]
        from_demos = mined_recipes(first, first, self.configs[first.learner], self.demos)
        return {"plain": plain, "strides": [*from_demos, *strides]}

    def _fitted(self, bracket: Bracket) -> list[Recipe]:
        """Return the distinct recipes that a bracket's entries give on this task, in order."""
        entries = entries_in_order(bracket, self.first.is_continuous)
        if self.name == AUTO:
            usable = (each for each in entries if each.learner in self.configs)
            return _distinct(bracket, (fit(each, self.configs[each.learner]) for each in usable))
        # A named learner starts with its own settings. Then it takes the changes of every entry
        # that fits it, beginning with the entries of its own family, such as the on-policy ones.
        plain, family = self.first, self.first.settings.family
        entries.sort(key=lambda each: learner_kind(each.learner).settings.family != family)
        fitted = [Recipe(plain.learner), *filter(None, (fit(each, plain) for each in entries))]
        if self.keeps_settings:
            fitted = [each._replace(changes=()) for each in fitted]
        return _distinct(bracket, fitted)


def race_setup(study: TuneStudy, env: Environment) -> RaceSetup:
    """Choose the learners for a `tune` study, and build the config of each one's plain agent.

    The user's settings go to the learners that they apply to, and all learners get the same number
    of steps.
    """
    is_auto = isinstance(study.learner, str) and normalize_name(study.learner) == AUTO
    learners = raced_learners() if is_auto else [learner_name(study.learner)]
    given = route_settings(study.settings, learner_keys(*learners), named_only=["surrogate"])
    notes = [
        f"surrogate.{key} has no effect: only search has one." for key in given.pop("surrogate")
    ]
    if is_auto:
        learners = _fitting_learners(study, env)
        for other in [each for each in given if each not in learners]:
            del given[other]
            if any(normalize_name(key.partition(".")[0]) == other for key in study.settings):
                notes.append(
                    f"The settings of {other} have no effect: it is not raced on {env.name}."
                )
    configs = {
        learner: plain_config(study, env, learner, {"score": "evaluation"} | given[learner])
        for learner in learners
    }
    name, keeps_settings = AUTO if is_auto else learners[0], study.settings_file is not None
    setup = RaceSetup(name, configs, given, keeps_settings, tuple(notes))
    return setup.with_steps(setup.first.steps)


def raced_learners() -> list[str]:
    """Return the names of the learners that the portfolio has entries for, in its order."""
    entries = (entry for bracket in BRACKETS for entry in portfolio()[bracket].values())
    return list(dict.fromkeys(entry.learner for entry in entries))


def _fitting_learners(study: TuneStudy, env: Environment) -> list[str]:
    """Return the learners that can train on the environment and take all the given settings.

    If any learner takes the environment's continuous actions as they are, those that would have to
    discretise them are left out. On images only on-policy learners are raced, since a replay buffer
    of frames is too large to store between rungs.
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

    # If no learner qualifies, return some anyway. Building their configs raises the error that
    # tells the user why.
    return [*filter(has_all_settings, suited)] or suited or raced_learners()[:1]


def _distinct(bracket: Bracket, recipes: Iterable[Recipe | None]) -> list[Recipe]:
    """Filter the recipes (ways to train an agent) for one of the race's two brackets.

    Duplicates and None are dropped. The plain bracket keeps the recipes that only change a
    learner's settings. The other keeps those that still add something, such as a repeat or an
    explorer, after their lengths were rounded for this task.
    """
    distinct: list[Recipe] = []
    for recipe in recipes:
        if recipe and recipe not in distinct and (recipe.variant == PLAIN) == (bracket == "plain"):
            distinct.append(recipe)
    return distinct
