"""Distribute a study's `--set` settings among the learners and search strategies that it uses.

A taker is anything that accepts settings: a learner, a strategy, or the user's own trainer.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from longstride.errors import InputError, is_same_env, normalize_name, unknown
from longstride.integrations.own_settings import RESERVED_SETTINGS, OwnLearner
from longstride.learners import LEARNERS, refuse_setting_of_others
from longstride.search.strategies import STRATEGIES


class _AnyKey(list):
    """A collection that contains every key, for a trainer that takes `**kwargs`."""

    def __contains__(self, key: object) -> bool:
        return True


def learner_keys(*learners: str) -> dict[str, Collection[str]]:
    """Return the names of the settings that each of these learners accepts, by learner."""

    def keys_of(learner: str) -> Collection[str]:
        if not isinstance(learner, OwnLearner):
            return LEARNERS[learner].settings.model_fields
        return _AnyKey() if learner.keywords is None else [*learner.keywords, *RESERVED_SETTINGS]

    return {learner: keys_of(learner) for learner in learners}


def route_settings(
    given: Mapping[str, Any],
    takers: Mapping[str, Collection[str]],
    named_only: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Split the user's settings into a dictionary for each learner or strategy that takes them.

    `takers` maps each one's name to the keys that it accepts. A key such as `n_steps` goes to all
    that accept it, and `ppo.n_steps` goes only to `ppo`, where it overrides the former. Those in
    `named_only` get only the keys that are prefixed with their name. A key that nobody takes raises
    an InputError.
    """
    routed: dict[str, dict[str, Any]] = {taker: {} for taker in [*takers, *named_only]}
    by_name = {normalize_name(taker): taker for taker in routed}
    others = {normalize_name(name) for name in [*LEARNERS, *STRATEGIES]}
    paths = list(setting_paths(given))
    # Settings that name their taker come last, so that they override the general ones.
    for path, value in sorted(paths, key=lambda pair: normalize_name(pair[0][0]) in by_name):
        if normalize_name(path[0]) in by_name and len(path) > 1:
            receivers, path = [by_name[normalize_name(path[0])]], path[1:]
        elif normalize_name(path[0]) in others and len(path) > 1:
            raise InputError(f"{'.'.join(path)} is set, but this study doesn't use {path[0]}.")
        else:
            receivers = [taker for taker, keys in takers.items() if _key(path[0]) in keys]
        if not receivers:
            if learners := [taker for taker in takers if taker in LEARNERS]:
                refuse_setting_of_others(_key(path[0]), learners)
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


def split_by_env(
    given: Mapping[str, Any], envs: Collection[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Separate the settings for all environments from those that name one of `envs`.

    Return the former, and the latter by environment. All keys come back in their dotted form.

    >>> split_by_env({"gamma": 0.9, "Maze": {"gamma": 1}}, ["maze", "cliffwalk"])
    ({'gamma': 0.9}, {'maze': {'gamma': 1}, 'cliffwalk': {}})
    """
    general: dict[str, Any] = {}
    by_env: dict[str, dict[str, Any]] = {env: {} for env in envs}
    for path, value in setting_paths(given):
        # An environment's name may itself have dots, so it can span several parts of the path.
        named = (
            (env, path[length:])
            for length in range(1, len(path))
            for env in envs
            if is_same_env(".".join(path[:length]), env)
        )
        if match := next(named, None):
            env, rest = match
            by_env[env][".".join(rest)] = value
        else:
            general[".".join(path)] = value
    return general, by_env


def names_given(given: Mapping[str, Any], taker: str) -> Iterator[str]:
    """Yield the top-level name of each given setting, after removing any prefix `<taker>.`.

    A setting that is prefixed with another taker's name yields that name.
    """
    for path, _ in setting_paths(given):
        yield _key(
            path[1]
            if normalize_name(path[0]) == normalize_name(taker) and len(path) > 1
            else path[0]
        )


def _key(name: str) -> str:
    return name.lower().replace("-", "_")


def setting_paths(table: Mapping[str, Any]) -> Iterator[tuple[list[str], Any]]:
    """Flatten nested tables and dotted keys into (path, value) pairs.

    Both `{"ppo.n_steps": 64}` and `{"ppo": {"n_steps": 64}}` give `(["ppo", "n_steps"], 64)`.
    """
    for key, value in table.items():
        path = [part.strip() for part in key.split(".")]
        if isinstance(value, Mapping) and value and all(isinstance(k, str) for k in value):
            yield from (([*path, *rest], leaf) for rest, leaf in setting_paths(value))
        else:
            yield path, value
