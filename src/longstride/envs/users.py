"""Users' Gymnasium environments, given by id, by `module:Id`, by `module:factory` or as code."""

import contextlib
import dataclasses
import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.envs.gymnasium_batch import layout_of
from longstride.errors import InputError, StudyError, unknown
from longstride.fingerprint import digest, fingerprint


@dataclasses.dataclass(frozen=True)
class Maker:
    """Makes the environment in any process, also one where its id was never registered."""

    factory: EnvSpec | Callable[..., gym.Env]
    args: Mapping[str, Any]
    registered: EnvSpec | None = None  # the id that a factory itself asks Gymnasium for

    def __call__(self, **more: Any) -> gym.Env:
        args = {**self.args, **more}
        if isinstance(self.factory, EnvSpec):
            return gym.make(self.factory, **{"disable_env_checker": True} | args)
        if self.registered is not None:
            gym.registry.setdefault(self.registered.id, self.registered)
        time_limit = args.pop("max_episode_steps", None)
        if time_limit and "max_episode_steps" in inspect.signature(self.factory).parameters:
            args["max_episode_steps"] = time_limit
        env = self.factory(**args)
        return gym.wrappers.TimeLimit(env, time_limit) if time_limit else env


def find_id(name: str) -> EnvSpec | None:
    """The registered id that `name` spells in any letter case; without a version, the newest."""
    matches = [
        spec
        for spec in gym.registry.values()
        if name.casefold() in (spec.id.casefold(), spec.id.rpartition("-v")[0].casefold())
    ]
    return max(matches, key=lambda spec: (spec.id == name, spec.version or 0), default=None)


def find_in_module(reference: str) -> EnvSpec | Callable[..., gym.Env]:
    module_name, _, name = (part.strip() for part in reference.partition(":"))
    module = plugins.import_module(module_name)
    if callable(factory := getattr(module, name, None)):
        return factory
    if spec := find_id(name):
        return spec
    raise unknown(
        f"environment in {module_name}", name, [*plugins.callables(module), *gym.registry]
    )


def examine(name: str, factory: EnvSpec | Callable[..., gym.Env], args: Mapping) -> Environment:
    """Make the environment once, to check it and to learn its layout and whose code it runs."""
    try:
        maker = Maker(_portable(factory) if isinstance(factory, EnvSpec) else factory, args)
        env = maker()
        if not isinstance(env, gym.Env):
            raise InputError(f"{name} gave {type(env).__name__}, not a Gymnasium environment.")
        with contextlib.closing(env):
            layout = layout_of(env)
    except InputError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise InputError(f"{name} can't be made: {error}") from error
    except Exception as error:
        if isinstance(error, TypeError) and any(repr(key) in str(error) for key in args):
            reason = str(error).partition(" was raised")[0]
            raise InputError(f"{name} doesn't take these arguments: {reason}.") from error
        raise StudyError(f"Making {name} failed:\n{traceback.format_exc()}") from error

    inner = env.unwrapped.spec
    if callable(maker.factory) and inner is not None and inner.id in gym.registry:
        maker = dataclasses.replace(maker, registered=_portable(gym.registry[inner.id]))
    spec = maker.factory if isinstance(maker.factory, EnvSpec) else maker.registered
    code = [maker.factory] if callable(maker.factory) else []
    source = fingerprint(*code, *_classes(env), *([spec.entry_point] if spec else []))
    if spec is not None:
        source[f"the registration of {spec.id}"] = digest(
            fingerprint(spec.max_episode_steps, spec.kwargs)
        )
    return Environment(name, "gymnasium", args, layout, source, make=maker)


def _portable(spec: EnvSpec) -> EnvSpec:
    """The registration with its class in place of the class's name, which may be `__main__:...`."""
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _classes(env: gym.Env) -> list[type]:
    return [type(env), *(_classes(env.env) if isinstance(env, gym.Wrapper) else [])]
