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
    """A picklable function that makes a user's environment from a spec or factory, and arguments.

    Keywords of the call override `args`. The argument `max_episode_steps` adds a TimeLimit wrapper.
    """

    factory: EnvSpec | Callable[..., gym.Env]
    args: Mapping[str, Any]
    # The specs of the ids that the user's code passes to `gym.make`, which a worker must register.
    registered: tuple[EnvSpec, ...] = ()

    def __call__(self, **extra_args: Any) -> gym.Env:
        args = {**self.args, **extra_args}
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
    """A wrapper that drops the `options` of `reset`, for an environment that doesn't accept them.

    Gymnasium's wrappers always pass `options`, so such an environment could not be wrapped
    otherwise.
    """

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed)


def _takes_options(env: gym.Env) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(each.name == "options" or each.kind is each.VAR_KEYWORD for each in parameters)


def portable(spec: EnvSpec) -> EnvSpec:
    """Return the spec with its entry point imported, so that it can be sent to another process.

    An entry point given by name, such as `__main__:MyEnv`, might not be importable there.
    """
    if isinstance(spec.entry_point, str):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


@contextlib.contextmanager
def ids_asked_for() -> Iterator[list[EnvSpec]]:
    """Yield a list that collects the spec of every id that `gym.make` looks up within this context.

    Gymnasium has no public hook for this, so its private look-up function is replaced meanwhile.
    """
    specs: list[EnvSpec] = []
    find = registration._find_spec

    def find_and_record(env_id: str) -> EnvSpec:
        specs.append(find(env_id))
        return specs[-1]

    registration._find_spec = find_and_record
    try:
        yield specs
    finally:
        registration._find_spec = find
