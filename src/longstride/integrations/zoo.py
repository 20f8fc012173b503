"""Translate hyperparameters from the notation of the RL Baselines3 Zoo into Longstride's.

The Zoo passes some strings to `eval`. Here they are only parsed, and never run.
"""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any

from longstride.errors import InputError

_LINEAR = re.compile(r"lin_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)
_NORMALIZE_KEYS = {"norm_obs": "normalize", "norm_reward": "normalize_reward"}
# The keys of a Zoo entry that configure the study and not the learner, with our option for each.
STUDY_KEYS = {
    "n_timesteps": "--steps, or steps= in Python",
    "env_kwargs": "--env-arg, or env_args= in Python",
    "env_wrapper": "--wrapper, or wrappers= in Python",
    "frame_stack": "the wrapper longstride:StackFrames",
}


def refuse_study_key(key: str) -> None:
    """Refuse a key such as `n_timesteps` as a learner's setting, and say what to give instead."""
    if key in STUDY_KEYS:
        raise InputError(f"The RL Zoo's {key} is no setting of a learner. Give {STUDY_KEYS[key]}.")


def linear_start(value: Any) -> float | None:
    """Return the initial value of a Zoo schedule that decays linearly to 0: 0.2 for `lin_0.2`.

    The result is None for a value that is no such schedule.
    """
    match = _LINEAR.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) if match else None


def from_zoo(learner: str, given: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Translate the RL Zoo's settings to our spelling, for a learner that takes `keys`.

    >>> from_zoo("ppo", {"learning_rate": "lin_3e-4"}, ["learning_rate", "lr_schedule"])
    {'learning_rate': 0.0003, 'lr_schedule': 'linear'}
    """
    settings = dict(given)
    for key in ("policy_kwargs", "normalize"):
        if isinstance(text := settings.get(key), str) and text.lstrip().startswith(("dict(", "{")):
            settings[key] = parse_python_dict(key, text)
    if isinstance(settings.get("normalize"), Mapping):
        settings = normalize_settings(settings.pop("normalize")) | settings
    if (rate := linear_start(settings.get("learning_rate"))) is not None and "lr_schedule" in keys:
        if settings.setdefault("lr_schedule", "linear") != "linear":
            raise InputError(f"learning_rate={given['learning_rate']} needs lr_schedule=linear.")
        settings["learning_rate"] = rate
    schedules_clipping = "clip_range_vf" in keys  # Stable-Baselines3's two ranges take schedules.
    if linear_start(settings.get("clip_range")) is not None and not schedules_clipping:
        raise InputError(f"{learner}'s clip_range is constant. Give a number, or use sb3:PPO.")
    if isinstance(pair := settings.get("train_freq"), list | tuple) and list(pair[1:]) == ["step"]:
        settings["train_freq"] = pair[0]
    return settings


def normalize_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the Zoo's `normalize` dictionary into the settings `normalize` and `normalize_reward`.

    As in VecNormalize, both flags default to true.
    """
    if others := table.keys() - _NORMALIZE_KEYS.keys():
        raise InputError(f"normalize takes norm_obs and norm_reward, but not {min(others)}.")
    return {ours: table.get(theirs, True) for theirs, ours in _NORMALIZE_KEYS.items()}


def parse_python_dict(key: str, text: str) -> Any:
    """Parse a string such as `dict(net_arch=[64], activation_fn=nn.ReLU)` without running it.

    Names such as `nn.ReLU` become strings, and tuples become lists. `key` is the name of the
    setting, for the error message.
    """

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=items):
                return {item.arg: read(item.value) for item in items}
            case ast.Dict(keys=names, values=values) if all(names):
                pairs = zip(filter(None, names), values, strict=True)
                return {read(name): read(value) for name, value in pairs}
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [read(item) for item in items]
            case ast.Name() | ast.Attribute():
                return ast.unparse(node)
        return ast.literal_eval(node)

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        raise InputError(
            f"{key} = {text!r} can't be read. It may hold numbers, texts, names, lists and "
            "dict(...), and is never run as code."
        ) from None
