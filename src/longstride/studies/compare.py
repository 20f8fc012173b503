"""Compare variants against a baseline, over environments, learners and seeds."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from longstride.envs.environment import Environment
from longstride.errors import StudyError
from longstride.inputs import Count, Many, PositiveCount
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import Macro, macro_values, parse_macros
from longstride.runs.runner import Request, Runner, last_line
from longstride.runs.trial import Recipe, Trial
from longstride.seeds import trial_seed
from longstride.studies.effects import effects
from longstride.studies.plan import Plan, TrainingStudy, as_plain, labelled, limit_trials
from longstride.studies.recipes import learner_keys, recipe_for, resolve_all, route_settings
from longstride.studies.session import Options

_GOAL_EPISODES = 100


class CompareStudy(TrainingStudy):
    envs: Annotated[Many[Any], Field(min_length=1)]
    learner: Annotated[Many[str], Field(min_length=1)] = ("a2c",)
    macro: Any = None
    seeds: PositiveCount = 5
    episodes: Count | None = None
    threshold: float | None = None


class _Cell(NamedTuple):
    """A variant of one learner on one environment. The first of each is the baseline."""

    recipe: Recipe
    macros: tuple[Macro, ...]
    variant: str


def plan_compare(study: CompareStudy, options: Options) -> Plan:
    learners = list(dict.fromkeys(map(learner_name, study.learner)))
    envs = resolve_all(study.envs, study.env_args)
    cells = [cell for env in envs for cell in _cells(study, env, learners)]
    runs = limit_trials(len(cells) * study.seeds)

    def request(cell: _Cell, number: int) -> Request:
        default = _GOAL_EPISODES * cell.recipe.env.layout.has_goal
        episodes = default if study.episodes is None else study.episodes
        seed = trial_seed(study.seed, "compare", number)
        trial = Trial(cell.recipe, cell.macros, seed, episodes=episodes)
        return labelled(trial, "compare", variant=cell.variant)

    def conduct(runner: Runner) -> None:
        records = []
        for _, group in itertools.groupby(cells, lambda cell: cell.recipe.env.name):
            baseline, *others = group
            records += effects(baseline.recipe, [cell.macros for cell in others])
        runner.decide(effects=records)
        # Seed by seed, so that the report of a running study has something for every variant.
        entries = runner.run([request(cell, n) for n in range(study.seeds) for cell in cells])
        if all(entry.error for entry in entries):
            raise StudyError(f"Every run failed: {last_line(entries[0].error or '')}")

    names = ", ".join(env.name for env in envs)
    recipes = {f"{c.recipe.learner} on {c.recipe.env.name}": c.recipe.spec for c in cells[::-1]}
    given = {"steps": study.steps, "seed": study.seed, "env_args": study.env_args}
    return Plan(
        kind="compare",
        name=f"compare {envs[0].name}",
        study=study,
        identity={
            "fixed": {"kind": "compare", "settings": as_plain(study.settings), **given},
            "parts": {
                f"{cell.variant} for {cell.recipe.learner} on {cell.recipe.env.name}": (
                    cell.recipe.spec | {"macros": cell.macros}
                )
                for cell in cells
            },
        },
        details={
            "subject": f"{', '.join(learners)} on {names}",
            "threshold": study.threshold,
            "goal_tasks": [env.name for env in envs if env.layout.has_goal],
            "used": dict(reversed(recipes.items())),
        },
        runs=runs,
        workload=[(cell.recipe, study.seeds) for cell in cells],
        conduct=conduct,
    )


def _cells(study: CompareStudy, env: Environment, learners: list[str]) -> Iterator[_Cell]:
    settings = route_settings(study.settings, learner_keys(*learners))
    names = env.layout.action_names
    values = [parse_macros(value, names, env.name) for value in macro_values(study.macro)]
    for learner in learners:
        recipe = recipe_for(env, learner, study, settings[learner])
        for macros in dict.fromkeys([(), *values]):
            yield _Cell(recipe, macros, recipe.name(macros))
