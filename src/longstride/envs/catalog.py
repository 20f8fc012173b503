"""Turn the name, id or factory that a user gives into an `Environment`, which describes it."""

import dataclasses
import functools
import importlib.util
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from longstride import plugins
from longstride.envs import atari, doom, packages, users, walks
from longstride.envs.deep_sea import deep_sea
from longstride.envs.emulator_env import EmulatorEnv
from longstride.envs.environment import BuiltInFactory, Environment
from longstride.envs.envpool import PREFIX, find_task
from longstride.envs.maker import Maker
from longstride.envs.maze import maze
from longstride.envs.registration import BUILT_IN, DOOMS, MAZES, TIME_LIMITS, gymnasium_id
from longstride.envs.users import PreprocessingOptions
from longstride.envs.worlds import World, WorldEnv
from longstride.errors import InputError, normalize_name, require_extra, unknown
from longstride.inputs import Count, Model, PositiveCount, check
from longstride.staleness import digest
from longstride.trust import only_own_code

EnvLike = str | Callable[..., gym.Env]

_ARGUMENT = "environment argument"


class _MazeArgs(Model):
    """The environment arguments that the mazes accept."""

    max_episode_steps: PositiveCount = TIME_LIMITS["maze"]


class _WalkArgs(Model):
    """The environment arguments that cliffwalk, downwalk and gridworld accept."""

    max_episode_steps: PositiveCount = TIME_LIMITS["gridworld"]


class _DeepSeaArgs(Model):
    """The environment arguments that Deep Sea accepts."""

    size: Annotated[int, Field(ge=2, le=100)] = 10
    shuffle: bool = False
    shuffle_seed: Count = 0


_WORLDS: dict[str, tuple[Callable[..., World], type[Model]]] = {
    **{name: (functools.partial(maze, name), _MazeArgs) for name in MAZES},
    "cliffwalk": (walks.cliffwalk, _WalkArgs),
    "downwalk": (walks.downwalk, _WalkArgs),
    "gridworld": (walks.gridworld, _WalkArgs),
    "deep-sea": (deep_sea, _DeepSeaArgs),
}


def resolve(
    env: EnvLike, args: Mapping[str, Any] | None = None, options: PreprocessingOptions | None = None
) -> Environment:
    """Find the environment that a name or factory stands for, and return its description.

    `args` are the environment's keyword arguments. A user's environment, or a built-in one with
    wrappers, is also made and checked by playing its first steps.
    """
    args, options = dict(args or {}), options or PreprocessingOptions()
    if isinstance(env, gym.Env):
        raise InputError(
            "Each trial needs environments of its own, so give a function that makes one, "
            "such as lambda: gym.make(...), and not the environment itself."
        )
    try:
        json.dumps(args)
    except TypeError as error:
        raise InputError(
            f"Environment arguments must be plain data ({error}). "
            "For anything else, give a function that makes the environment."
        ) from error
    if not isinstance(env, str):
        return users.examine(plugins.name_of(env), plugins.load(env, "environment"), args, options)
    match = _find(env.strip(), args)
    if not isinstance(match, Environment):
        return users.examine(*match, args, options)
    if options.wrappers:
        return users.examine(match.name, _WrappableBuiltIn(match.name), args, options)
    return match


def _find(name: str, args: Mapping[str, Any]) -> Environment | tuple[str, Any]:
    """Return the built-in `Environment` of this name, or else an id and its spec or factory."""
    if built_in := _find_built_in(name):
        return _built_in(built_in, args)
    if name.casefold().startswith(PREFIX):
        task = find_task(name[len(PREFIX) :])
        return PREFIX + task.id, task
    has_atari = importlib.util.find_spec("ale_py") is not None
    name = name.removeprefix("ale_py:")
    if ":" in name:
        return name, users.find_in_module(name)
    spec = users.find_id(name)
    # `Blackjack` is a game too, but a game's name can also be written `ALE/Blackjack`.
    if spec is None or _is_of_atari(spec):
        if has_atari and (game := atari.find_game(name)):
            return _atari(game, args)
        if name.upper().startswith("ALE/") or "noframeskip" in name.lower():
            require_extra("atari", "ale_py")
        packages.import_owner(name)
        spec = users.find_id(name)
    if spec is None or _is_of_atari(spec):
        raise _unknown_environment(name, has_atari)
    return spec.id, spec


def _is_of_atari(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py")


def _unknown_environment(name: str, has_atari: bool) -> InputError:
    """Build the error for an unknown name, suggesting a similar name or a package to install."""
    package = packages.package_of(name)
    if package and not packages.is_installed(package):
        return InputError(
            f"Unknown environment: {name!r}. It looks like one from {package.project}, which is "
            f"not installed. Run: pip install {package.project}"
        )
    games = atari.games() if has_atari else ()
    ids = [spec.id for spec in gym.registry.values() if not _is_of_atari(spec)]
    message = str(unknown("environment", name, [*BUILT_IN, *games, *ids]))
    message += " Give your own, or a package's, as module:Id or module:factory."
    if not has_atari and not package and "Did you mean" not in message:
        message += ' For Atari games, run this in your Longstride checkout: pip install ".[atari]"'
    return InputError(message)


@dataclasses.dataclass(frozen=True)
class _WrappableBuiltIn(BuiltInFactory):
    """A factory that makes a built-in environment in Gymnasium's form, for users' wrappers."""

    name: str

    def __call__(self, render_mode: str | None = None, **args: Any) -> gym.Env:
        env = resolve(self.name, args)
        if env.family == "atari":  # Through a wrapper, a lost life can't be told from a lost game.
            env = resolve(self.name, args | {"terminal_on_life_loss": False})
        return as_gymnasium(env, render_mode)


def resolve_all(
    envs: Iterable[EnvLike], args: Mapping[str, Any], options: PreprocessingOptions
) -> list[Environment]:
    """Return the description of each of a study's environments, without duplicates.

    Different environments with the same name, such as two lambdas, get a number added to the name.
    """
    resolved = [resolve(each, args, options) for each in envs]
    if options.actions is not None and not any(env.preprocessing.codebook for env in resolved):
        raise InputError(
            f"The actions of {resolved[0].name} are Discrete already, so actions can't be given."
        )
    named: dict[str, Environment] = {}
    for number, env in enumerate(resolved):
        if any(_are_the_same(env, other) for other in resolved[:number]):
            continue
        name = env.name if env.name not in named else f"{env.name} {len(named) + 1}"
        named[name] = dataclasses.replace(env, name=name)
    return list(named.values())


def _are_the_same(one: Environment, other: Environment) -> bool:
    """Tell whether two environments are certainly the same. If in doubt, they count as two."""
    if digest(one.describe()) != digest(other.describe()):
        return False
    is_one_factory = one.maker and other.maker and one.maker.factory is other.maker.factory
    return bool(is_one_factory) or one.code.inputs("") == other.code.inputs("")


def is_built_in(name: str) -> bool:
    """Tell whether a name is that of a built-in world, a Doom task or an Atari game."""
    if _find_built_in(name):
        return True
    spec, has_atari = users.find_id(name), importlib.util.find_spec("ale_py") is not None
    return has_atari and (spec is None or _is_of_atari(spec)) and bool(atari.find_game(name))


def is_world(name: str) -> bool:
    """Tell whether a name is that of a small built-in grid world, such as `maze` or `deep-sea`."""
    return _find_built_in(name) in _WORLDS


def with_atari_defaults(env: Environment, defaults: Mapping, given: Mapping) -> Environment:
    """Return an Atari game with a learner's `defaults` for the arguments that were not `given`.

    Any other environment is returned unchanged.
    """
    return _atari(env.name, {**defaults, **given}) if env.family == "atari" else env


def make_built_in(name: str, render_mode: str | None = None, **args: Any) -> gym.Env:
    """Make a built-in environment. This is the entry point of the `longstride/...` ids.

    The environment's own time limit is turned off, since `gym.make` adds a TimeLimit wrapper and
    doesn't pass `max_episode_steps` on.
    """
    if name in TIME_LIMITS:
        args = {"max_episode_steps": 10**9} | args

    return as_gymnasium(_built_in(name, args), render_mode)


def make_env(env: str, **env_args: Any) -> gym.Env:
    """Make a Gymnasium environment from any name that a study accepts.

    A study's wrappers, codebook and strides are not applied. `wrap` adds those.

    Args:
        env: A built-in name such as "maze", an Atari game, a Gymnasium id, `envpool:Id`,
            `module:Id` or `module:factory`.
        **env_args: The environment's keyword arguments, as `--env-arg` gives them.

    Returns:
        One new copy of the environment, which must be reset before it is stepped.

    >>> make_env("maze", max_episode_steps=50).action_space
    Discrete(3)
    """
    with only_own_code(env):
        match = _find(env.strip(), env_args)
    return as_gymnasium(match) if isinstance(match, Environment) else Maker(match[1], env_args)()


def as_gymnasium(env: Environment, render_mode: str | None = None) -> gym.Env:
    """Make one running Gymnasium environment, with any preprocessing, from its description.

    `render_mode` applies only to environments without a maker: small worlds, Atari and Doom.
    """
    if env.maker is not None:
        return env.make()
    return WorldEnv(env.world, render_mode) if env.world else EmulatorEnv(env, render_mode)


def _find_built_in(name: str) -> str | None:
    """Return the standard name of the small world or Doom task that `name` spells, or None."""
    matches = (
        each
        for each in BUILT_IN
        if normalize_name(name) in (normalize_name(each), normalize_name(gymnasium_id(each)))
    )
    return next(matches, None)


def _built_in(name: str, args: Mapping[str, Any]) -> Environment:
    """Check the arguments of a small world or Doom task, and return its description."""
    if name in DOOMS:
        if sys.platform == "win32":
            raise InputError("The Doom tasks need Linux or macOS. On Windows, run them in WSL.")
        require_extra("doom", "vizdoom", "omg")
        options = check(doom.DoomArgs, args, _ARGUMENT)
        return Environment(name, "doom", options.model_dump(), doom.layout_of(options))
    build, model = _WORLDS[name]
    checked = check(model, args, _ARGUMENT).model_dump()
    world = build(**checked)
    return Environment(name, "world", checked, world.layout, world=world)


def _atari(game: str, args: Mapping[str, Any]) -> Environment:
    """Check the arguments of an Atari game, and return its description."""
    checked = check(atari.AtariArgs, args, _ARGUMENT)
    return Environment(game, "atari", checked.model_dump(), atari.layout_of(game, checked))
