"""Compare variants against a baseline, over environments, learners and seeds."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.experiments.effects import effects
from longstride.learners import learner_kind, learner_name, with_variant
from longstride.macros.parsing import (
    NO_MACRO,
    format_macros,
    macro_values,
    name_actions,
    parse_macros,
    without_holds,
)
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.record import Decisions
from longstride.runtime.stored import stored_config
from longstride.runtime.training import RunSpec, training_trial
from longstride.seeds import trial_seed
from longstride.studies.configs import (
    environment_identity,
    environments_of,
    plain_config,
    usual_learner,
    variant_for,
)
from longstride.studies.plan import Plan, Procedure, limit_trials, stop_if_all_failed
from longstride.studies.routing import learner_keys, route_settings, setting_paths
from longstride.studies.settings import CompareStudy, Options, as_plain
from longstride.variant import Variant, VariantTable, as_table, variant_table

_GOAL_EPISODES = 100
_EQUAL_SHARE = 0.1  # of explore steps, so that blind explorers differ only in when they explore


class _Cell(NamedTuple):
    """A variant of one learner on one environment. The first of each is the baseline."""

    name: str  # as results show it
    config: RunConfig
    table: VariantTable  # as it was given
    is_named: bool = False

    @property
    def key(self) -> str:
        """Return a name that, unlike `name`, doesn't depend on the study's other variants."""
        variant, names = self.config.variant, self.config.action_names
        words = [without_holds(each) for each in variant.stride_words(names)] or [NO_MACRO]
        words += [variant.explorer.name] if variant.explorer else []
        name = self.name if self.is_named else " with ".join(words)
        return f"{name} for {self.config.subject}"

    @property
    def spelled(self) -> list[tuple[str, ...]]:
        names = self.config.action_names
        return [name_actions(macro, names) for macro in self.config.variant.macros]

    @property
    def for_train(self) -> VariantTable:
        """Return the variant that makes `train` give this same agent."""
        variant = self.config.variant
        table = self.table | variant_table(variant, self.config.action_names)
        if any("+" in name for macro in self.spelled for name in macro):  # which joins macros
            table["macro"] = format_macros(variant.macros)
        explorer = variant.explorer
        if explorer and explorer.settings.share == _EQUAL_SHARE and not explorer.has_own_rate:
            table["explore"] += f"{',' if ':' in explorer.name else ':'}share={_EQUAL_SHARE}"
        return as_plain(table)


def plan(study: CompareStudy, options: Options) -> Plan:
    named = list(map(learner_name, study.learner))
    envs = environments_of(study, study.envs)
    learners = list(dict.fromkeys(named)) or [usual_learner(envs)]
    if len({getattr(each, "function", each) for each in named}) > len(learners):
        raise InputError("Two of the learners have one name. Give each function a name of its own.")
    by_env = [
        [cell for learner in learners for cell in _cells(study, env, learner, learners)]
        for env in envs
    ]
    cells = list(itertools.chain.from_iterable(by_env))
    places = Counter((cell.name, cell.config.subject) for cell in cells)
    if twice := [variant for (variant, _), count in places.items() if count > 1]:
        raise InputError(f"Two variants are named {twice[0]}.")
    runs = limit_trials(len(cells) * study.seeds)

    def spec_of(cell: _Cell) -> RunSpec:
        default = _GOAL_EPISODES if cell.config.env.layout.has_goal else 0
        episodes = study.scaled(default if study.episodes is None else study.episodes)
        return RunSpec(cell.config, episodes=episodes)

    def procedure(folder: RunFolder) -> Procedure[None]:
        found = [effects(own[0].config, [c.config.variant for c in own]) for own in by_env]
        yield Decisions(effects=tuple(itertools.chain.from_iterable(found)))
        # Seed by seed, so that the report of a running study has something for every variant.
        seeds = [trial_seed(study.seed, "compare", number) for number in range(study.seeds)]
        records = yield [
            training_trial(spec_of(cell), "compare", seed, variant=cell.name)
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
        identity=Identity(fixed, {cell.key: spec_of(cell).stored() for cell in cells}),
        details={
            "subject": f"{', '.join(learners)} on {', '.join(env.name for env in envs)}",
            "variants": [cell.for_train for cell in cells],
            "macros": [cell.spelled for cell in cells],
            "threshold": study.threshold,
            "goal_tasks": [env.name for env in envs if env.layout.has_goal],
            "macros_by_env": _macros_by_env(study, [own[0].config for own in by_env]),
            "used": {
                c.key if c.is_named else c.config.subject: stored_config(c.config)
                for c in reversed(cells)
            },
        },
        runs=runs,
        procedure=procedure,
        workload=[(cell.config, study.seeds) for cell in cells],
        evaluation=[(cell.config, study.seeds * spec_of(cell).episodes) for cell in cells],
    )


def _cells(study: CompareStudy, env: Environment, learner: str, learners: list[str]) -> list[_Cell]:
    """Cross the macros, repeats and explorers, and then add the variants that are given whole."""
    settings = route_settings(study.settings, learner_keys(*learners))[learner]
    plain = plain_config(study, env, learner, settings)
    names = plain.action_names
    macros = [None, *macro_values(study.macro, names)]
    played = next(filter(None, (parse_macros(each, names, env.name) for each in macros)), ())
    crossed: dict[Variant, _Cell] = {}
    # A policy-gradient learner's baseline has no explorer.
    explorers = [
        *[None] * (not (study.explore and learner_kind(learner).takes_explorer)),
        *study.explore,
    ]
    for macro, repeat, durations, explore in itertools.product(
        macros, [1, *study.repeat], [1, *study.durations], explorers
    ):
        table = as_table(
            {"macro": macro, "repeat": repeat, "durations": durations, "explore": explore}
        )
        variant = variant_for(plain, table, explorer_macros=played)
        config = with_variant(plain, variant, _EQUAL_SHARE)
        crossed.setdefault(variant, _Cell(_described(config, table), config, table))
    cells = list(crossed.values())
    for table in study.variants:
        own = route_settings(table.get("settings", {}), learner_keys(*learners))[learner]
        if {"score", "step_unit"} & own.keys():
            raise InputError("All variants must have the same score and step_unit.")
        explore = table.get("explore") or explorers[0]
        variant = variant_for(plain, table | {"explore": explore, "settings": own})
        config = with_variant(plain, variant, _EQUAL_SHARE)
        name = table.get("name") or _described(config, table)
        cells.append(_Cell(name, config, table, is_named=True))
    return cells


def _described(config: RunConfig, table: VariantTable) -> str:
    variant = config.variant
    words = variant.stride_words(config.action_names)
    if "explore" in table and variant.explorer:
        words.append(variant.explorer.name)
    settings = setting_paths(table.get("settings", {}))
    words += [f"{'.'.join(path)}={value}" for path, value in settings]
    return " with ".join(words) or "no macro"


def _macros_by_env(study: CompareStudy, baselines: list[RunConfig]) -> dict[str, dict[str, str]]:
    """Return each environment's actions for the `--macro` values whose meaning varies by it."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for config in baselines:
        names = config.action_names
        for number, value in enumerate(macro_values(study.macro, names)):
            label = value if isinstance(value, str) else f"each task's macro {number + 1}"
            meanings[label][config.env.name] = variant_for(config, {"macro": value}).macro_text(
                names
            )
    return {label: each for label, each in meanings.items() if len(set(each.values())) > 1}
