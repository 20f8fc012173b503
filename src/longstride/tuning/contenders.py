"""Choose the learners that `tune` may use on a task, and the recipes that it races for them."""

import contextlib
from collections.abc import Mapping
from typing import Any

from longstride.agents.trainer import Training
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.learners import learner_kind
from longstride.studies.settings import TrainingStudy
from longstride.studies.trainings import plain_training
from longstride.tuning.portfolio import BRACKETS, Bracket, fit, portfolio
from longstride.tuning.recipe import Recipe
from longstride.variant import PLAIN

AUTO = "auto"


def raced_learners() -> list[str]:
    """Return the learners that the portfolio has entries for, in its order."""
    entries = (entry for bracket in BRACKETS for entry in portfolio()[bracket].values())
    return list(dict.fromkeys(entry.learner for entry in entries))


def fitting_trainings(
    study: TrainingStudy, env: Environment, settings: Mapping[str, Mapping[str, Any]]
) -> dict[str, Training]:
    """Return the plain training of each learner in `settings` that fits the environment.

    One that would need a codebook is left out where another keeps the Box as it is. On images, so
    is one with a replay, whose frames are too many to store at each rung. If no learner fits, the
    first one's refusal is raised.
    """
    trainings: dict[str, Training] = {}
    for learner, given in settings.items():
        with contextlib.suppress(InputError):
            trainings[learner] = plain_training(study, env, learner, given)
    if not trainings:
        plain_training(study, env, *next(iter(settings.items())))
    keeps_box = any(each.is_continuous for each in trainings.values())
    suited = {
        learner: each
        for learner, each in trainings.items()
        if each.is_continuous == keeps_box
        if each.settings.family == "on-policy" or not env.layout.image_side
    }
    return suited or trainings


def recipes_for_all(bracket: Bracket, trainings: Mapping[str, Training]) -> list[Recipe]:
    """Fit each entry of a bracket to its own learner, where that is among the trainings."""
    entries = (each for each in portfolio()[bracket].values() if each.learner in trainings)
    return _distinct(bracket, [fit(each, trainings[each.learner]) for each in entries])


def recipes_for_one(bracket: Bracket, plain: Training) -> list[Recipe]:
    """Fit a bracket's entries to a learner that the user named, with those of its family first.

    The plain bracket opens with the learner's settings as they are.
    """
    entries = sorted(
        portfolio()[bracket].values(),
        key=lambda entry: learner_kind(entry.learner).settings.family != plain.settings.family,
    )
    return _distinct(bracket, [Recipe(plain.learner), *(fit(each, plain) for each in entries)])


def _distinct(bracket: Bracket, recipes: list[Recipe | None]) -> list[Recipe]:
    """Drop repeats, entries that didn't fit, and those that fitting left without a variant."""
    kept: list[Recipe] = []
    for recipe in recipes:
        if recipe and recipe not in kept and (recipe.variant == PLAIN) == (bracket == "plain"):
            kept.append(recipe)
    return kept
