"""Plan the `compare` study, which trains variants and a baseline on the same seeds.

A variant is a way in which an agent differs from the plain one: by macros, repeated actions, a
choice of durations, an explorer or other settings. Each is trained with every learner on every
environment.
"""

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
    default_learner_for,
    environment_identity,
    environments_of,
    plain_config,
    variant_for,
)
from longstride.studies.plan import Plan, Procedure, limit_trials, stop_if_all_failed
from longstride.studies.routing import learner_keys, route_settings, setting_paths
from longstride.studies.settings import CompareStudy, Options, as_plain
from longstride.variant import Variant, VariantTable, as_table, variant_table

_GOAL_EPISODES = 100  # the default number of evaluation episodes on a task with a goal
# The share of explore steps that blind explorers get by default, so that they differ only in when
# they explore.
_EQUAL_SHARE = 0.1


class _Arm(NamedTuple):
    """One arm of the comparison: a variant, with one learner on one environment.

    The first arm of each learner and environment is the baseline.
    """

    name: str  # the variant's name in results
    config: RunConfig
    table: VariantTable  # the variant as the user gave it
    # Whether it is from `study.variants`, rather than a combination of flags.
    is_named: bool = False

    @property
    def key(self) -> str:
        """Return the name that identifies this arm when a run folder is resumed.

        Unlike `name`, it doesn't depend on the study's other variants.
        """
        variant, names = self.config.variant, self.config.action_names
        words = [without_holds(each) for each in variant.stride_words(names)] or [NO_MACRO]
        words += [variant.explorer.name] if variant.explorer else []
        name = self.name if self.is_named else " with ".join(words)
        return f"{name} for {self.config.subject}"

    @property
    def spelled(self) -> list[tuple[str, ...]]:
        """Return the variant's macros, each as a tuple of action names."""
        names = self.config.action_names
        return [name_actions(macro, names) for macro in self.config.variant.macros]

    @property
    def for_train(self) -> VariantTable:
        """Return the variant as a table with which `train` would train this same agent."""
        variant = self.config.variant
        table = self.table | variant_table(variant, self.config.action_names)
        # A plus sign separates macros, so if an action's name has one, give the indices instead.
        if any("+" in name for macro in self.spelled for name in macro):
            table["macro"] = format_macros(variant.macros)
        explorer = variant.explorer
        if explorer and explorer.settings.share == _EQUAL_SHARE and not explorer.has_own_rate:
            table["explore"] += f"{',' if ':' in explorer.name else ':'}share={_EQUAL_SHARE}"
        return as_plain(table)


def plan(study: CompareStudy, options: Options) -> Plan:
    """Check the settings of `compare`, and return a plan that trains each arm on each seed."""
    named = list(map(learner_name, study.learner))
    envs = environments_of(study, study.envs)
    learners = list(dict.fromkeys(named)) or [default_learner_for(envs)]
    if len({getattr(each, "function", each) for each in named}) > len(learners):
        raise InputError("Two of the learners have one name. Give each function a name of its own.")
    by_env = [
        [arm for learner in learners for arm in _arms(study, env, learner, learners)]
        for env in envs
    ]
    arms = list(itertools.chain.from_iterable(by_env))
    places = Counter((arm.name, arm.config.subject) for arm in arms)
    if twice := [variant for (variant, _), count in places.items() if count > 1]:
        raise InputError(f"Two variants are named {twice[0]}.")
    runs = limit_trials(len(arms) * study.seeds)

    def spec_of(arm: _Arm) -> RunSpec:
        default = _GOAL_EPISODES if arm.config.env.layout.has_goal else 0
        episodes = study.scaled(default if study.episodes is None else study.episodes)
        return RunSpec(arm.config, episodes=episodes)

    def procedure(folder: RunFolder) -> Procedure[None]:
        env_effects = [
            effects(env_arms[0].config, [c.config.variant for c in env_arms]) for env_arms in by_env
        ]
        yield Decisions(effects=tuple(itertools.chain.from_iterable(env_effects)))
        # The trials go seed by seed, so that a running study can report on every variant.
        seeds = [trial_seed(study.seed, "compare", number) for number in range(study.seeds)]
        records = yield [
            training_trial(spec_of(arm), "compare", seed, variant=arm.name)
            for seed in seeds
            for arm in arms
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
        identity=Identity(fixed, {arm.key: spec_of(arm).stored() for arm in arms}),
        details={
            "subject": f"{', '.join(learners)} on {', '.join(env.name for env in envs)}",
            "variants": [arm.for_train for arm in arms],
            "macros": [arm.spelled for arm in arms],
            "threshold": study.threshold,
            "goal_tasks": [env.name for env in envs if env.layout.has_goal],
            "macros_by_env": _macros_by_env(study, [env_arms[0].config for env_arms in by_env]),
            "used": {
                c.key if c.is_named else c.config.subject: stored_config(c.config)
                for c in reversed(arms)
            },
        },
        runs=runs,
        procedure=procedure,
        workload=[(arm.config, study.seeds) for arm in arms],
        evaluation=[(arm.config, study.seeds * spec_of(arm).episodes) for arm in arms],
    )


def _arms(study: CompareStudy, env: Environment, learner: str, learners: list[str]) -> list[_Arm]:
    """Return the arms for one learner on one environment, with the baseline first.

    There is an arm for each combination of the study's macros, repeats, durations and explorers,
    and then one for each entry of `study.variants`.
    """
    settings = route_settings(study.settings, learner_keys(*learners))[learner]
    plain = plain_config(study, env, learner, settings)
    names = plain.action_names
    macros = [None, *macro_values(study.macro, names)]
    first_macros = next(filter(None, (parse_macros(each, names, env.name) for each in macros)), ())
    crossed: dict[Variant, _Arm] = {}
    # A policy-gradient learner's baseline has no explorer.
    baseline_explores = study.explore and learner_kind(learner).takes_explorer
    explorers = [*study.explore] if baseline_explores else [None, *study.explore]
    for macro, repeat, durations, explore in itertools.product(
        macros, [1, *study.repeat], [1, *study.durations], explorers
    ):
        table = as_table(
            {"macro": macro, "repeat": repeat, "durations": durations, "explore": explore}
        )
        variant = variant_for(plain, table, explorer_macros=first_macros)
        config = with_variant(plain, variant, _EQUAL_SHARE)
        crossed.setdefault(variant, _Arm(_default_name(config, table), config, table))
    arms = list(crossed.values())
    for table in study.variants:
        variant_settings = route_settings(table.get("settings", {}), learner_keys(*learners))[
            learner
        ]
        if {"score", "step_unit"} & variant_settings.keys():
            raise InputError("All variants must have the same score and step_unit.")
        explore = table.get("explore") or explorers[0]
        variant = variant_for(plain, table | {"explore": explore, "settings": variant_settings})
        config = with_variant(plain, variant, _EQUAL_SHARE)
        name = table.get("name") or _default_name(config, table)
        arms.append(_Arm(name, config, table, is_named=True))
    return arms


def _default_name(config: RunConfig, table: VariantTable) -> str:
    """Return a name for a variant, made from its macros, repeats, explorer and settings."""
    variant = config.variant
    words = variant.stride_words(config.action_names)
    if "explore" in table and variant.explorer:
        words.append(variant.explorer.name)
    settings = setting_paths(table.get("settings", {}))
    words += [f"{'.'.join(path)}={value}" for path, value in settings]
    return " with ".join(words) or "no macro"


def _macros_by_env(study: CompareStudy, baselines: list[RunConfig]) -> dict[str, dict[str, str]]:
    """Return the `--macro` values that stand for different actions in different environments.

    `published:a2c` is one such value. Each maps environments' names to the macro that it means
    there.
    """
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for config in baselines:
        names = config.action_names
        for number, value in enumerate(macro_values(study.macro, names)):
            label = value if isinstance(value, str) else f"each task's macro {number + 1}"
            variant = variant_for(config, {"macro": value})
            meanings[label][config.env.name] = variant.macro_text(names)
    return {label: each for label, each in meanings.items() if len(set(each.values())) > 1}
