"""Convert a RunConfig to and from the plain data that a trial stores, and is keyed by."""

from typing import Any

from longstride import plugins
from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.exploration.settings import ExplorerSettings, NamedExplorer
from longstride.exploration.triggers import TRIGGERS
from longstride.learners import checked_settings
from longstride.runtime.migration import migrated
from longstride.staleness import UserCode, digest
from longstride.variant import Variant


def stored_config(config: RunConfig) -> dict[str, Any]:
    """Return everything in a run's configuration that decides its outcome, as JSON-ready data."""
    return {
        "env": config.env.describe(),
        "learner": config.learner,
        "settings": _plain(dict(config.settings)),
        "steps": config.steps,
        "macros": config.variant.macros,
        "repeat": config.variant.repeat,
        "durations": config.variant.durations,
        "explorer": config.explorer and _plain(dict(config.explorer)),
        "seed": config.seed,
        "threads": config.threads,  # Torch's thread count changes the bits of the result.
    }


def restore_config(stored: dict[str, Any], env: Environment) -> RunConfig:
    """Rebuild a run's configuration from a trial's stored spec, importing any code that it names.

    Current defaults play no part. Every setting counts as given by the user, so that changing one
    later keeps all the others.
    """
    stored = migrated(stored)
    learner, given = stored["learner"], _by_name(stored["settings"])
    settings = checked_settings(learner, env, given)
    explorer = None
    if facets := _by_name(stored["explorer"]):
        if facets["trigger"] not in TRIGGERS:
            facets["trigger"] = plugins.load(facets["trigger"], "trigger")
        explorer = NamedExplorer("", ExplorerSettings(**facets), has_own_rate=True)
    macros = tuple(map(tuple, stored["macros"]))
    variant = Variant(macros, stored["repeat"], explorer, durations=stored["durations"])
    steps, seed = stored["steps"], stored["seed"]
    return RunConfig(env, learner, settings, steps, given, variant=variant, seed=seed)


def _plain(value: Any) -> Any:
    """Convert a setting's value to JSON-ready data.

    A class or function becomes its name, with a digest of its code if the name doesn't identify it,
    as for a lambda.
    """
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if callable(value):
        name = plugins.name_of(value)
        is_named = "<" not in name and hasattr(value, "__qualname__")
        return {"name": name, "source": None if is_named else digest(UserCode(value).inputs(""))}
    return value if isinstance(value, tuple | list | str | int | float | None) else repr(value)


def _by_name(value: Any) -> Any:
    """Return a stored value with each class or function in it replaced by its `module:Name`."""
    if not isinstance(value, dict):
        return value
    is_code = value.keys() == {"name", "source"}
    return value["name"] if is_code else {key: _by_name(each) for key, each in value.items()}
