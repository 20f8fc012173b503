"""Wrap an environment as a study advises, for use with any trainer.

A variant says how an agent differs from the plain one. Its strides, which are macros, repeats and
durations, make one decision last several steps, and can be applied as Gymnasium wrappers.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from longstride.envs.actions import layers
from longstride.envs.preprocessing import Preprocessing, preprocessed
from longstride.errors import InputError
from longstride.inputs import read_json
from longstride.macros.file import read_provenance
from longstride.macros.wrappers import MacroActions, RepeatActions, with_strides
from longstride.trust import only_own_code
from longstride.variant import VariantTable, as_table, origin_of, variant_path


def wrap(env: gym.Env, found: Any, *, trust: bool = False) -> gym.Env:
    """Wrap an environment in the macros, repeats or durations that a study advises using.

    If the study advises against its variant, those wrappers are left out. Either way, the
    environment gets the preprocessing that the study gave to all its agents: the user's wrappers,
    the codebook of actions, and the encoding of observations.

    Args:
        env: A Gymnasium environment, as `gym.make` or your factory returns it.
        found: The result of `tune` or `find_macro`, its run folder, or its `variant.json`. Or a
            variant as a dictionary, which is always applied.
        trust: Whether the file may name any function as a wrapper. Without it, a wrapper must be a
            Gymnasium class or your own code.

    Returns:
        The wrapped environment, or `env` itself if there is nothing to apply.

    >>> env = wrap(gym.make("CartPole-v1"), {"macro": "holds:4"})
    >>> env.action_space  # the two actions, and a macro that holds each for four steps
    Discrete(4)
    """
    if not isinstance(env, gym.Env):
        raise InputError(f"wrap takes one environment, as gym.make returns it, and not {env!r}.")
    variant, origin = _variant_and_origin(found)
    with only_own_code(found, trust=trust):
        env = preprocessed(env, Preprocessing.from_json(origin.get("preparation")))
    has_strides = bool(variant.keys() & {"macro", "repeat", "durations"})
    if origin.get("advice", "use") != "use" or not has_strides:
        # Strides beneath the variant, such as the Zoo's FrameSkip, are part of the task. A study
        # counted each of their actions as one step, so `info["env_steps"]` must say the same.
        is_strided = any(isinstance(each, MacroActions | RepeatActions) for each in layers(env))
        return RepeatActions(env, 1) if origin and is_strided else env
    options = {key: origin[key] for key in ("gamma", "action_masks") if key in origin}
    if variant.get("macro") and "macro_actions" in origin:
        # The plain agent kept its continuous actions, so only the macros use this codebook.
        options["actions"] = origin["macro_actions"]
    space, only_repeats = env.action_space, not (variant.get("macro") or "durations" in variant)
    if only_repeats and isinstance(space, gym.spaces.Discrete) and space.start:
        # `with_strides` would renumber the actions from 0, and this wrapper doesn't.
        return RepeatActions(env, variant.get("repeat", 1), **options)
    return with_strides(
        env, variant.get("macro"), variant.get("repeat", 1), variant.get("durations", 1), **options
    )


def _variant_and_origin(found: Any) -> tuple[VariantTable, Mapping[str, Any]]:
    """Read the `found` argument of `wrap`, and return its variant and that variant's origin.

    The origin holds what the study recorded, such as its advice and its preprocessing. It is empty
    for a variant that the user wrote.
    """
    if hasattr(found, "wrapping"):  # the result of `tune`
        return as_table(found.variant or {}), {"advice": found.advice, **found.wrapping}
    if hasattr(found, "indices"):  # the result of a macro search
        if found.folder is None:
            return as_table({"macro": found.macro}), {"advice": found.advice}
        found = found.folder
    if not isinstance(found, str | os.PathLike) or str(found).lstrip().startswith("{"):
        return as_table(found), {}
    path = variant_path(Path(found).expanduser())
    variant, content = as_table(path), read_json(path, "variant file")
    if isinstance(content, dict) and "macros" not in content:
        return variant, origin_of(path)
    origins, preprocessing, _ = read_provenance(path)  # It is a file of macros.
    is_unconfirmed = any(each.get("verdict", "helps") != "helps" for each in origins)
    return variant, {
        "preparation": preprocessing.to_json(),
        "advice": None if is_unconfirmed else "use",
    }
