"""The lines of a handed-over script that make its environment for `wrap`."""

import gymnasium as gym

from longstride.agents.trainer import RunConfig
from longstride.envs.environment import Environment
from longstride.integrations.literals import Source, UnwritableError, checked_name, survives_json


def make_env_call(env: Environment, source: Source) -> str:
    """Write the call that makes the environment. `wrap` reads its wrappers from `variant.json`."""
    for wrapper in env.preprocessing.wrappers:
        checked_name(wrapper.name)
        for key, value in wrapper.args.items():
            is_shape = key == "shape" and isinstance(value, tuple)  # which is made a tuple again
            if not survives_json(list(value) if is_shape else value):
                raise UnwritableError(
                    f"The argument {key}={value!r} of {wrapper.name} can't be kept in "
                    "variant.json. Apply that wrapper in a function of a module, and give that."
                )
    return f"longstride.make_env({checked_name(env.name)!r}{source.keywords(env.args)})"


def renumbering(config: RunConfig, actions: gym.Space, source: Source) -> list[str]:
    """Write the line that numbers actions from 0, as training did, where `wrap` doesn't."""
    is_kept = not config.variant.macros and config.variant.durations == 1
    if not (is_kept and isinstance(actions, gym.spaces.Discrete) and actions.start):
        return []
    source.imports.add("import gymnasium as gym")
    from_0 = f"lambda action: action + {actions.start}, gym.spaces.Discrete({actions.n})"
    return [f"env = gym.wrappers.TransformAction(env, {from_0})"]
