"""Compare variants against a baseline, over environments, learners and seeds."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import (
    format_macros,
    macro_values,
    name_actions,
    parse_macros,
    without_holds,
)
from longstride.seeds import trial_seed
from longstride.studies.agents import (
    Agent,
    agent_of,
    environment_identity,
    environments_of,
    plain_training,
)
from longstride.studies.compare.settings import CompareStudy
from longstride.studies.effects import effects
from longstride.studies.plan import Course, Plan, limit_trials, stop_if_all_failed
from longstride.studies.routing import learner_keys, route_settings, setting_paths
from longstride.studies.settings import Options, as_plain
from longstride.trials.decisions import Decisions
from longstride.trials.folder import Identity, RunFolder
from longstride.trials.stored import stored_setup
from longstride.variants import Variant

_GOAL_EPISODES = 100
_EQUAL_SHARE = 0.1  # of explore steps, so that blind explorers differ only in when they explore


class _Cell(NamedTuple):
    """A variant of one learner on one environment. The first of each is the baseline."""

    variant: str
    agent: Agent
    given: Variant
    is_named: bool = False

    @property
    def name(self) -> str:
        """The same whichever other variants the study has, which `variant` is not."""
        parts = [without_holds(part) for part in self.agent.strides] or [self.agent.macro]
        if self.agent.explore:
            parts.append(self.agent.explore)
        return f"{self.variant if self.is_named else ' with '.join(parts)} for {self.agent.subject}"

    @property
    def spelled(self) -> list[tuple[str, ...]]:
        training = self.agent.training
        return [name_actions(macro, training.env.layout.action_names) for macro in training.macros]

    @property
    def restated(self) -> dict[str, Any]:
        """The variant as `train` would need it, to give this agent."""
        macro = self.agent.macro if self.agent.training.macros else None
        if any("+" in name for macro in self.spelled for name in macro):  # which joins macros
            macro = format_macros(self.agent.training.macros)
        explore, explorer = self.agent.explore, self.agent.training.explorer
        if explore and explorer and explorer.share == _EQUAL_SHARE and "share=" not in explore:
            explore += f"{',' if ':' in explore else ':'}share={_EQUAL_SHARE}"
        return as_plain(self.given.model_copy(update={"macro": macro, "explore": explore}))


def plan(study: CompareStudy, options: Options) -> Plan:
    learners = list(dict.fromkeys(map(learner_name, study.learner)))
    envs = environments_of(study, study.envs)
    by_env = [
        [cell for learner in learners for cell in _cells(study, env, learner, learners)]
        for env in envs
    ]
    cells = list(itertools.chain.from_iterable(by_env))
    places = Counter((cell.variant, cell.agent.subject) for cell in cells)
    if twice := [variant for (variant, _), count in places.items() if count > 1]:
        raise InputError(f"Two variants are named {twice[0]}.")
    runs = limit_trials(len(cells) * study.seeds)

    def course(folder: RunFolder) -> Course[None]:
        found = [effects(own[0].agent.training, [cell.agent for cell in own]) for own in by_env]
        yield Decisions(effects=tuple(itertools.chain.from_iterable(found)))
        # Seed by seed, so that the report of a running study has something for every variant.
        seeds = [trial_seed(study.seed, "compare", number) for number in range(study.seeds)]
        records = yield [
            cell.agent.trial("compare", seed, variant=cell.variant)
            for seed in seeds
            for cell in cells
        ]
        stop_if_all_failed(records)

    fixed = {
        "kind": "compare",
        "settings": as_plain(study.settings),
        "steps": study.steps,
        "seed": study.seed,
        **environment_identity(study),
        "scale": study.scale,
    }
    return Plan(
        name=f"compare {envs[0].name}",
        study=study,
        identity=Identity(fixed, {cell.name: cell.agent.spec().stored() for cell in cells}),
        details={
            "subject": f"{', '.join(learners)} on {', '.join(env.name for env in envs)}",
            "variants": [cell.restated for cell in cells],
            "macros": [cell.spelled for cell in cells],
            "threshold": study.threshold,
            "goal_tasks": [env.name for env in envs if env.layout.has_goal],
            "macros_by_env": _macros_by_env(study, [own[0].agent for own in by_env]),
            "used": {
                c.name if c.is_named else c.agent.subject: stored_setup(c.agent.training)
                for c in reversed(cells)
            },
        },
        runs=runs,
        course=course,
        workload=[(cell.agent.training, study.seeds) for cell in cells],
        evaluation=[(cell.agent.training, study.seeds * cell.agent.episodes) for cell in cells],
    )


def _cells(study: CompareStudy, env: Environment, learner: str, learners: list[str]) -> list[_Cell]:
    """Each macro with each repeat and each explorer, and then the variants that are given whole."""
    settings = route_settings(study.settings, learner_keys(*learners))[learner]
    plain, names = plain_training(study, env, learner, settings), env.layout.action_names
    macros = [None, *macro_values(study.macro, names)]
    played = next(filter(None, (parse_macros(each, names, env.name) for each in macros)), ())
    crossed: dict[object, _Cell] = {}
    for macro, repeat, explore in itertools.product(
        macros, [1, *study.repeat], study.explore or [None]
    ):
        variant = Variant(macro=macro, repeat=repeat, explore=explore)
        agent = agent_of(plain, variant, played=played, share=_EQUAL_SHARE)
        cell = _Cell(_described(agent, variant), agent, variant)
        crossed.setdefault((agent.training.macros, repeat, agent.explore), cell)
    cells = list(crossed.values())

    for variant in study.variants:
        own = route_settings(variant.settings, learner_keys(*learners))[learner]
        if {"score", "step_unit"} & own.keys():
            raise InputError("All variants must have the same score and step_unit.")
        explore = variant.explore or next(iter(study.explore), None)
        changed = plain_training(study, env, learner, settings | own)
        agent = agent_of(
            changed, variant.model_copy(update={"explore": explore}), share=_EQUAL_SHARE
        )
        cells.append(
            _Cell(variant.name or _described(agent, variant), agent, variant, is_named=True)
        )

    default = _GOAL_EPISODES if env.layout.has_goal else 0
    episodes = study.scaled(default if study.episodes is None else study.episodes)
    return [c._replace(agent=dataclasses.replace(c.agent, episodes=episodes)) for c in cells]


def _described(agent: Agent, variant: Variant) -> str:
    parts = agent.strides
    if variant.explore and agent.explore:
        parts.append(agent.explore)
    parts += [f"{'.'.join(path)}={value}" for path, value in setting_paths(variant.settings)]
    return " with ".join(parts) or "no macro"


def _macros_by_env(study: CompareStudy, baselines: list[Agent]) -> dict[str, dict[str, str]]:
    """The `--macro` values that mean other actions in each environment, and what they mean."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for training in (baseline.training for baseline in baselines):
        for number, value in enumerate(macro_values(study.macro, training.env.layout.action_names)):
            label = value if isinstance(value, str) else f"each task's macro {number + 1}"
            meanings[label][training.env.name] = agent_of(training, Variant(macro=value)).macro
    return {label: each for label, each in meanings.items() if len(set(each.values())) > 1}
