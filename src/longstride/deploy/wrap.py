"""Wrap an environment as a study advises, for use with any trainer."""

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
    """Wrap `env` in the variant that was found, if the advice is to use it.

    Either way it gets the wrappers, the codebook and the preparation of observations that the study
    gave both sides. So give it as `gym.make` or your factory returns it.

    >>> wrap(gym.make("CartPole-v1"), {"macro": "holds:4"}).action_space
    Discrete(4)

    Args:
        env: A Gymnasium environment.
        found: The result of `tune` or `find_macro`, its run folder, or its `variant.json`. Or a
            variant, which is always applied.
        trust: Whether the file may name any function as a wrapper. Without it, a wrapper is a
            Gymnasium class or your own code.
    """
    if not isinstance(env, gym.Env):
        raise InputError(f"wrap takes one environment, as gym.make returns it, and not {env!r}.")
    table, origin = _advised(found)
    with only_own_code(found, trust=trust):
        env = preprocessed(env, Preprocessing.from_json(origin.get("preparation")))
    if origin.get("advice", "use") != "use" or not table.keys() & {"macro", "repeat", "durations"}:
        # Strides beneath the variant, such as the Zoo's FrameSkip, are part of the task. A study
        # counted each of their actions as one step, so `info["env_steps"]` must say the same.
        is_strided = any(isinstance(each, MacroActions | RepeatActions) for each in layers(env))
        return RepeatActions(env, 1) if origin and is_strided else env
    rules = {key: origin[key] for key in ("gamma", "action_masks") if key in origin}
    if table.get("macro") and "macro_actions" in origin:  # The baseline kept its Box.
        rules["actions"] = origin["macro_actions"]
    space = env.action_space
    if (
        not (table.get("macro") or "durations" in table)
        and isinstance(space, gym.spaces.Discrete)
        and space.start
    ):
        return RepeatActions(env, table.get("repeat", 1), **rules)  # which keeps its numbering
    return with_strides(
        env, table.get("macro"), table.get("repeat", 1), table.get("durations", 1), **rules
    )


def _advised(found: Any) -> tuple[VariantTable, Mapping[str, Any]]:
    """Return the variant, and what is known of where it came from."""
    if hasattr(found, "wrapping"):
        return as_table(found.variant or {}), {"advice": found.advice, **found.wrapping}
    if hasattr(found, "indices"):  # a search's result
        if found.folder is None:
            return as_table({"macro": found.macro}), {"advice": found.advice}
        found = found.folder
    if not isinstance(found, str | os.PathLike) or str(found).lstrip().startswith("{"):
        return as_table(found), {}
    path = variant_path(Path(found).expanduser())
    variant, content = as_table(path), read_json(path, "variant file")
    if isinstance(content, dict) and "macros" not in content:
        return variant, origin_of(path)
    origins, preprocessing, _ = read_provenance(path)
    is_unconfirmed = any(each.get("verdict", "helps") != "helps" for each in origins)
    return variant, {
        "preparation": preprocessing.to_json(),
        "advice": None if is_unconfirmed else "use",
    }
