"""Turn a study's settings into its environments, and into the RunConfig of each agent.

A codebook is a short list of named actions that stands in for a Box, MultiDiscrete or MultiBinary
action space. Macros need one, since they are sequences of discrete actions.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import EnvLike, resolve_all, with_atari_defaults
from longstride.envs.environment import Environment
from longstride.envs.preprocessing import Preprocessing, Wrapper
from longstride.envs.stored_spaces import stored_spaces
from longstride.envs.users import PreprocessingOptions
from longstride.errors import InputError
from longstride.exploration.settings import (
    split_explorer,
)
from longstride.integrations.literals import survives_json
from longstride.learners import (
    learner_kind,
    learners_that,
    refuse_if_continuous,
    refuse_unless_takes_explorer,
    resolve_settings,
)
from longstride.macros.parsing import (
    Macro,
    split_macros,
)
from longstride.studies.settings import EnvironmentStudy, TuneStudy
from longstride.variant import Variant, VariantTable, parse_variant

_DEFAULT_STEPS = {"world": 80_000, "gymnasium": 100_000, "atari": 1_000_000, "doom": 1_000_000}


def environments_of(
    study: EnvironmentStudy, envs: Iterable[EnvLike], *, preprocesses: bool = True
) -> list[Environment]:
    """Return an Environment for each of `envs`, with the study's arguments and wrappers.

    With `preprocesses=False`, Longstride's automatic preprocessing of observations is skipped.
    """
    options = preprocessing_options(study)
    if not preprocesses:
        options = dataclasses.replace(options, stored=Preprocessing())
    return resolve_all(envs, study.env_args, options)


def preprocessing_options(study: EnvironmentStudy) -> PreprocessingOptions:
    """Collect the study's settings that say how to wrap, adapt and check its environments."""
    return PreprocessingOptions(
        wrappers=tuple(map(Wrapper.parse, study.wrappers)),
        actions=study.actions,
        rescale=study.rescale,
        checks=not study.unchecked,
    )


def environment_identity(study: EnvironmentStudy) -> dict[str, Any]:
    """Return the environment settings that must be unchanged for a study to resume."""
    identity: dict[str, Any] = {"env_args": study.env_args}
    if study.wrappers:
        identity["wrappers"] = [Wrapper.parse(each).to_json() for each in study.wrappers]
    if study.actions is not None:
        identity["actions"] = study.actions
    if study.rescale:
        identity["rescale"] = True
    return identity


def environment_details(study: EnvironmentStudy, env: Environment) -> dict[str, Any]:
    """Return the facts about an environment that are stored to reload its agent or train it on.

    These are its spaces, how many of its wrappers came from an RL Zoo file, and the names of the
    arguments that JSON can't hold exactly.
    """
    return {
        "spaces": stored_spaces(env),
        "entry_wrappers": study.entry_wrappers or 0,
        "inexact_args": [key for key, value in env.args.items() if not survives_json(value)],
    }


def default_learner_for(envs: Iterable[Environment]) -> str:
    """Return the default learner: the papers' a2c if all environments are built in, or else ppo."""
    return "a2c" if all(env.is_built_in for env in envs) else "ppo"


def plain_config(
    study: EnvironmentStudy, env: Environment, learner: str, settings: Mapping[str, Any]
) -> RunConfig:
    """Return the RunConfig of the plain agent, which has no macros, repeats or special explorer.

    `settings` are those that the user gave this learner. This function also chooses the number of
    steps, and whether the agent acts in the environment's own action space or through a codebook.
    """
    kind = learner_kind(learner)
    env = with_atari_defaults(env, kind.atari_args, study.env_args)
    steps = study.steps or kind.default_steps.get(env.name) or _DEFAULT_STEPS[env.family]
    env, coded = env.with_time_limit(study.scaled(steps)), None
    # gSDE needs continuous actions. So the plain agent keeps both gSDE and the Box, and only a
    # variant with macros gives them up for the environment with a codebook.
    if settings.get("use_sde") and env.has_box_actions and kind.keeps_box == "without macros":
        env, coded = env.continuous(), None if env.why_no_codebook else env
    elif _keeps_box(study, env, learner):
        env = env.continuous()
    elif kind.keeps_categoricals and env.has_multi_actions and not _asks_for_codebook(study):
        env = env.categorical()
    if env.why_no_codebook:
        raise InputError(env.why_no_codebook)
    resolved = resolve_settings(learner, env, settings)
    return RunConfig(env, learner, resolved, study.scaled(steps), given=settings, coded=coded)


def variant_for(
    plain: RunConfig, table: VariantTable, explorer_macros: Sequence[Macro] = ()
) -> Variant:
    """Parse a variant's table for the plain agent's environment, and refuse what it can't use.

    For example, an agent with continuous actions can't use macros. `explorer_macros` are the macros
    for an explorer that explores with macros but names none of its own.
    """
    if plain.is_continuous and split_macros(table.get("macro"), plain.env.name):
        refuse_if_continuous(plain, "macros")
    if table.get("explore"):
        explorer, facets = split_explorer(table["explore"])
        if explorer == "macro" or facets.get("mode") == "macro":
            refuse_if_continuous(plain, "macros")
        refuse_unless_takes_explorer(plain.learner, explorer)
    return parse_variant(table, plain.action_names, plain.env.name, explorer_macros)


def _asks_for_codebook(study: EnvironmentStudy) -> bool:
    """Tell whether the study needs a codebook, since it gives one or has macros or demos."""
    has_demos = isinstance(study, TuneStudy) and study.demos is not None
    return study.actions is not None or study.has_macros or has_demos


def _keeps_box(study: EnvironmentStudy, env: Environment, learner: str) -> bool:
    """Tell whether the learner acts directly in a Box action space, without a codebook.

    This raises an InputError if the learner needs a Box and can't have one.
    """
    keeps_box = learner_kind(learner).keeps_box
    if keeps_box == "without macros":
        return env.has_box_actions and study.actions is None and not study.has_macros
    if keeps_box == "always" and not env.has_box_actions:
        others = learners_that(lambda kind: kind.keeps_box == "without macros", like=learner)
        raise InputError(
            f"{learner} needs a Box of float actions, which {env.name} lacks. Use {others}."
        )
    if keeps_box == "always" and study.actions is not None:
        raise InputError(f"{learner} keeps the Box as it is, so it takes no codebook of actions.")
    return keeps_box == "always"
