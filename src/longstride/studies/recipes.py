"""From a user's environment, learner and settings to a recipe for trials."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from longstride.envs.catalog import EnvLike, resolve, with_atari_defaults
from longstride.envs.environment import Environment
from longstride.errors import InputError, fold, unknown
from longstride.fingerprint import digest
from longstride.learners.catalog import LEARNERS, resolve_settings
from longstride.runs.trial import Recipe
from longstride.search.catalog import STRATEGIES
from longstride.studies.plan import TrainingStudy

_DEFAULT_STEPS = {"world": 80_000, "gymnasium": 100_000, "atari": 1_000_000, "doom": 1_000_000}


def learner_keys(*learners: str) -> dict[str, Collection[str]]:
    return {learner: LEARNERS[learner].settings.model_fields for learner in learners}


def route_settings(
    given: Mapping[str, Any],
    takers: Mapping[str, Collection[str]],
    named_only: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Hand settings out: `ppo.n_steps` to one taker, and `n_steps` to all that have it.

    `takers` gives the keys of each. Those in `named_only` get only the settings that name them.
    """
    routed: dict[str, dict[str, Any]] = {taker: {} for taker in [*takers, *named_only]}
    by_name = {fold(taker): taker for taker in routed}
    others = {fold(name) for name in [*LEARNERS, *STRATEGIES]}
    paths = list(setting_paths(given))
    for path, value in sorted(paths, key=lambda pair: fold(pair[0][0]) in by_name):  # named last
        if fold(path[0]) in by_name and len(path) > 1:
            receivers, path = [by_name[fold(path[0])]], path[1:]
        elif fold(path[0]) in others and len(path) > 1:
            raise InputError(f"{'.'.join(path)} is set, but this study doesn't use {path[0]}.")
        else:
            receivers = [taker for taker, keys in takers.items() if _key(path[0]) in keys]
        if not receivers:
            raise unknown("setting", ".".join(path), [k for keys in takers.values() for k in keys])
        for receiver in receivers:
            table = routed[receiver]
            *tables, key = [_key(path[0]), *path[1:]]
            for name in tables:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise InputError(f"{name} is set both to a value and to a table.")
            table[key] = value
    return routed


def resolve_all(envs: Iterable[EnvLike], args: Mapping[str, Any]) -> list[Environment]:
    """Each environment once, under a name of its own, which two lambdas don't have."""
    distinct = {digest(env.describe()): env for env in (resolve(each, args) for each in envs)}
    named: dict[str, Environment] = {}
    for env in distinct.values():
        name = env.name if env.name not in named else f"{env.name} {len(named) + 1}"
        named[name] = dataclasses.replace(env, name=name)
    return list(named.values())


def recipe_for(
    env: Environment, learner: str, study: TrainingStudy, settings: Mapping[str, Any]
) -> Recipe:
    env = with_atari_defaults(env, LEARNERS[learner].atari_args, study.env_args)
    steps = (
        study.steps or LEARNERS[learner].default_steps.get(env.name) or _DEFAULT_STEPS[env.family]
    )
    return Recipe(env, learner, resolve_settings(learner, env, settings), study.scaled(steps))


def _key(name: str) -> str:
    return name.lower().replace("-", "_")


def setting_paths(table: Mapping[str, Any]) -> Iterator[tuple[list[str], Any]]:
    for key, value in table.items():
        path = [part.strip() for part in key.split(".")]
        if isinstance(value, Mapping) and value:
            yield from (([*path, *rest], leaf) for rest, leaf in setting_paths(value))
        else:
            yield path, value
