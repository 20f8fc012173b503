"""Write the lines that make the environment in the training scripts that `tune` generates."""

import gymnasium as gym

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.integrations.literals import (
    SourceWriter,
    UnwritableError,
    checked_name,
    survives_json,
)


def make_env_call(env: Environment, source: SourceWriter) -> str:
    """Return the source of the `longstride.make_env` call that makes `env` without its wrappers.

    The script's `wrap` adds the wrappers from `variant.json`. So UnwritableError is raised if a
    wrapper can't be imported, or has an argument that JSON can't hold.
    """
    for wrapper in env.preprocessing.wrappers:
        checked_name(wrapper.name)
        for key, value in wrapper.args.items():
            # JSON turns a tuple into a list, but a `shape` is made a tuple again when it is read.
            is_shape = key == "shape" and isinstance(value, tuple)
            if not survives_json(list(value) if is_shape else value):
                raise UnwritableError(
                    f"The argument {key}={value!r} of {wrapper.name} can't be kept in "
                    "variant.json. Apply that wrapper in a function of a module, and give that."
                )
    return f"longstride.make_env({checked_name(env.name)!r}{source.keywords(env.args)})"


def renumbering(config: RunConfig, actions: gym.Space, source: SourceWriter) -> list[str]:
    """Return a line of script that renumbers Discrete actions from 0, or no line if none is needed.

    Training always numbers actions from 0. For a variant without macros or durations, `wrap` keeps
    the environment's own `start`, so the script has to shift the actions itself.
    """
    keeps_numbering = not config.variant.macros and config.variant.durations == 1
    if not (keeps_numbering and isinstance(actions, gym.spaces.Discrete) and actions.start):
        return []
    source.imports.add("import gymnasium as gym")
    arguments = f"lambda action: action + {actions.start}, gym.spaces.Discrete({actions.n})"
    return [f"env = gym.wrappers.TransformAction(env, {arguments})"]
