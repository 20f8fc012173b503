"""Make a user's environment in any process, even one where its id was never registered."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec, load_env_creator


@dataclasses.dataclass(frozen=True)
class Maker:
    factory: EnvSpec | Callable[..., gym.Env]
    args: Mapping[str, Any]
    registered: tuple[EnvSpec, ...] = ()  # the ids that the environment itself asks Gymnasium for

    def __call__(self, **more: Any) -> gym.Env:
        args = {**self.args, **more}
        for spec in self.registered:
            gym.registry.setdefault(spec.id, spec)
        if isinstance(self.factory, EnvSpec):
            return gym.make(self.factory, **{"disable_env_checker": True} | args)
        time_limit = args.pop("max_episode_steps", None)
        if time_limit and "max_episode_steps" in inspect.signature(self.factory).parameters:
            args["max_episode_steps"] = time_limit
        env = self.factory(**args)
        if isinstance(env, gym.Env) and not _takes_options(env):
            env = ResetWithoutOptions(env)
        is_limited = time_limit and isinstance(env, gym.Env)
        return gym.wrappers.TimeLimit(env, time_limit) if is_limited else env


class ResetWithoutOptions(gym.Wrapper):
    """Drop the `options` that every wrapper passes, for an environment whose `reset` lacks it."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed)


def _takes_options(env: gym.Env) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(each.name == "options" or each.kind is each.VAR_KEYWORD for each in parameters)


def portable(spec: EnvSpec) -> EnvSpec:
    """Return the spec with its class in place of the class's name, which may be `__main__:...`."""
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


@contextlib.contextmanager
def ids_asked_for() -> Iterator[list[EnvSpec]]:
    """Collect the specs that `gym.make` looks up. Gymnasium has no public hook for that."""
    asked: list[EnvSpec] = []
    find = registration._find_spec

    def noting(env_id: str) -> EnvSpec:
        asked.append(find(env_id))
        return asked[-1]

    registration._find_spec = noting
    try:
        yield asked
    finally:
        registration._find_spec = find
