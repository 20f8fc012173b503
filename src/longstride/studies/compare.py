"""Compare variants against a baseline, over environments, learners and seeds."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.inputs import Count, Many, Model, PositiveCount, check
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import macro_values, parse_macros
from longstride.runs.runner import Request, Runner, stop_if_all_failed
from longstride.runs.trial import Recipe, Trial
from longstride.seeds import trial_seed
from longstride.studies.effects import effects
from longstride.studies.explorers import EQUAL_SHARE, training_explorer
from longstride.studies.launch import Options
from longstride.studies.plan import Plan, TrainingStudy, as_plain, labelled, limit_trials
from longstride.studies.recipes import learner_keys, recipe_for, resolve_all, route_settings

_GOAL_EPISODES = 100


class Variant(Model):
    """A variant beside those that the macros and explorers make, with settings of its own."""

    name: Annotated[str, Field(min_length=1)]
    macro: Any = None
    explore: Any = None
    settings: dict[str, Any] = Field(default_factory=dict)


class CompareStudy(TrainingStudy):
    envs: Annotated[Many[Any], Field(min_length=1)]
    learner: Annotated[Many[str], Field(min_length=1)] = ("a2c",)
    macro: Any = None
    explore: Many[Any] = ()
    variants: Many[dict[str, Any]] = ()
    seeds: PositiveCount = 5
    episodes: Count | None = None
    threshold: float | None = None


class _Cell(NamedTuple):
    """A variant of one learner on one environment. The first of each is the baseline."""

    variant: str
    trial: Trial  # but for its seed
    is_named: bool = False

    @property
    def recipe(self) -> Recipe:
        return self.trial.recipe

    @property
    def name(self) -> str:
        """The same whichever other variants the study has, which `variant` is not."""
        parts: tuple[str, ...] = (
            self.recipe.name(self.trial.macros),
            *(self.trial.explorer or ())[:1],
        )
        parts = (self.variant,) if self.is_named else parts
        return f"{' with '.join(parts)} for {self.recipe.learner} on {self.recipe.env.name}"


def plan_compare(study: CompareStudy, options: Options) -> Plan:
    learners = list(dict.fromkeys(map(learner_name, study.learner)))
    envs = resolve_all(study.envs, study.env_args)
    cells = [cell for env in envs for cell in _cells(study, env, learners)]
    places = Counter((cell.variant, cell.recipe.env.name, cell.recipe.learner) for cell in cells)
    if twice := [variant for (variant, *_), count in places.items() if count > 1]:
        raise InputError(f"Two variants are named {twice[0]}.")
    runs = limit_trials(len(cells) * study.seeds)

    def request(cell: _Cell, number: int) -> Request:
        trial = dataclasses.replace(cell.trial, seed=trial_seed(study.seed, "compare", number))
        return labelled(trial, "compare", variant=cell.variant)

    def conduct(runner: Runner) -> None:
        records = []
        for _, group in itertools.groupby(cells, lambda cell: cell.recipe.env.name):
            baseline, *others = group
            records += effects(baseline.recipe, [cell.trial.macros for cell in others])
        runner.decide(effects=records)
        # Seed by seed, so that the report of a running study has something for every variant.
        requests = [request(cell, number) for number in range(study.seeds) for cell in cells]
        stop_if_all_failed(runner.run(requests))

    names = ", ".join(env.name for env in envs)
    used = {
        c.name if c.is_named else f"{c.recipe.learner} on {c.recipe.env.name}": c.recipe.spec
        for c in cells
    }
    given: dict[str, Any] = {"steps": study.steps, "seed": study.seed, "env_args": study.env_args}
    given["scale"] = study.scale
    return Plan(
        kind="compare",
        name=f"compare {envs[0].name}",
        study=study,
        identity={
            "fixed": {"kind": "compare", "settings": as_plain(study.settings), **given},
            "parts": {cell.name: cell.trial.spec() for cell in cells},
        },
        details={
            "subject": f"{', '.join(learners)} on {names}",
            "threshold": study.threshold,
            "goal_tasks": [env.name for env in envs if env.layout.has_goal],
            "macros_by_env": _macros_by_env(study, {c.recipe.env.name: c.recipe for c in cells}),
            "used": used,
        },
        runs=runs,
        workload=[(cell.recipe, study.seeds) for cell in cells],
        evaluation=[(cell.recipe, study.seeds * cell.trial.episodes) for cell in cells],
        conduct=conduct,
    )


def _macros_by_env(study: CompareStudy, recipes: dict[str, Recipe]) -> dict[str, dict[str, str]]:
    """The `--macro` values that mean other actions in each environment, and what they mean."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for env, recipe in recipes.items():
        names = recipe.env.layout.action_names
        for number, value in enumerate(macro_values(study.macro, names), 1):
            label = value if isinstance(value, str) else f"each task's macro {number}"
            meanings[label][env] = recipe.name(parse_macros(value, names, env))
    return {label: each for label, each in meanings.items() if len(set(each.values())) > 1}


def _cells(study: CompareStudy, env: Environment, learners: list[str]) -> Iterator[_Cell]:
    settings = route_settings(study.settings, learner_keys(*learners))
    names = env.layout.action_names
    values = [parse_macros(value, names, env.name) for value in macro_values(study.macro, names)]
    default = _GOAL_EPISODES * env.layout.has_goal
    episodes = study.scaled(default if study.episodes is None else study.episodes)
    variants = [check(Variant, variant, "variant key") for variant in study.variants]
    for learner in learners:
        recipe = recipe_for(env, learner, study, settings[learner])
        explorers = dict.fromkeys(
            training_explorer(recipe, value, next(filter(None, values), ()), EQUAL_SHARE)
            for value in study.explore or [None]
        )
        for macros, explorer in itertools.product(dict.fromkeys([(), *values]), explorers):
            parts = [recipe.name(macros)] * bool(macros)
            parts += [explorer.name] if explorer and study.explore else []
            trial = Trial(recipe, macros, 0, explorer, episodes=episodes)
            yield _Cell(" with ".join(parts) or "no macro", trial)
        for variant in variants:
            own = route_settings(variant.settings, learner_keys(*learners))[learner]
            if {"score", "step_unit"} & own.keys():
                raise InputError("All variants must have the same score and step_unit.")
            changed = recipe_for(env, learner, study, settings[learner] | own)
            macros = parse_macros(variant.macro, names, env.name)
            value = variant.explore or next(iter(study.explore), None)
            explorer = training_explorer(changed, value, macros, EQUAL_SHARE)
            yield _Cell(variant.name, Trial(changed, macros, 0, explorer, episodes=episodes), True)
