"""The RL Zoo's spellings of settings: each is read as ours, or is refused with ours."""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any

from longstride.errors import InputError

_LINEAR = re.compile(r"lin_(\d*\.?\d+(?:e[+-]?\d+)?)", re.IGNORECASE)
_BUDGET = "Give the budget as steps, which is --steps on the command line."
_WRAPPERS = "Give Gymnasium wrappers as wrappers, which is --wrapper module:Name."
_REPLAY = "Leave it out: the replay buffer is the usual one, and no larger than the run."
_SDE = "Leave it out: it needs a Box of actions, and sb3:PPO or sb3:SAC."
_NOISE = "Leave it out: it needs sb3:SAC or sb3:TD3."
_POINTERS = {
    "n_timesteps": _BUDGET,
    "total_timesteps": _BUDGET,
    "env_wrapper": _WRAPPERS,
    "vec_env_wrapper": _WRAPPERS,
    "frame_stack": "Atari and Doom stack frames already. Elsewhere, add the wrapper "
    "gymnasium.wrappers:FrameStackObservation with its stack_size.",
    "env_kwargs": "Give them as env_args, which is --env-arg KEY=VALUE.",
    "monitor_kwargs": "Leave it out: the run folder holds the scores.",
    "callback": "Leave it out: the run folder holds the curves and checkpoints.",
    "normalize_kwargs": "Set normalize for observations, and normalize_reward for rewards.",
    "policy": "It needs an sb3: learner. Our own take network, and choose one by default.",
    "policy_kwargs": "It needs an sb3: learner. Our own take net_arch and network.",
    "optimize_memory_usage": _REPLAY,
    "replay_buffer_class": _REPLAY,
    "replay_buffer_kwargs": _REPLAY,
    "use_sde": _SDE,
    "sde_sample_freq": _SDE,
    "noise_type": _NOISE,
    "noise_std": _NOISE,
}
_NORMALIZES = {"norm_obs": "normalize", "norm_reward": "normalize_reward"}


def refuse_zoo_key(key: str) -> None:
    """Refuse a Zoo setting that no learner of the study takes, and say what to use instead."""
    if key in _POINTERS:
        raise InputError(f"{key} is the RL Zoo's setting, and isn't one here. {_POINTERS[key]}")


def linear_start(value: Any) -> float | None:
    """Return the start of a linear schedule that falls to 0, such as 0.2 for `lin_0.2`."""
    match = _LINEAR.fullmatch(value) if isinstance(value, str) else None
    return float(match[1]) if match else None


def from_zoo(learner: str, given: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Translate the RL Zoo's settings to our spelling, for a learner that takes `keys`.

    >>> from_zoo("ppo", {"learning_rate": "lin_3e-4"}, ["learning_rate", "lr_schedule"])
    {'learning_rate': 0.0003, 'lr_schedule': 'linear'}
    """
    for key in given:
        if key not in keys:
            refuse_zoo_key(key)
    ours = dict(given)
    for key in ("policy_kwargs", "normalize"):
        if isinstance(text := ours.get(key), str) and text.lstrip().startswith(("dict(", "{")):
            ours[key] = _python_table(key, text)
    if isinstance(ours.get("normalize"), Mapping):
        ours = _normalizes(ours.pop("normalize")) | ours
    if (rate := linear_start(ours.get("learning_rate"))) is not None and "lr_schedule" in keys:
        if ours.setdefault("lr_schedule", "linear") != "linear":
            raise InputError(f"learning_rate={given['learning_rate']} needs lr_schedule=linear.")
        ours["learning_rate"] = rate
    if linear_start(ours.get("clip_range")) is not None and not learner.startswith("sb3:"):
        raise InputError(f"{learner}'s clip_range is constant. Give a number, or use sb3:PPO.")
    if isinstance(ours.get("train_freq"), list | tuple):
        ours["train_freq"] = _steps_between_updates(ours["train_freq"])
    return ours


def _normalizes(table: Mapping[str, Any]) -> dict[str, Any]:
    """Translate the Zoo's `normalize` table. As in VecNormalize, both flags default to true."""
    if others := table.keys() - _NORMALIZES.keys():
        raise InputError(f"normalize takes norm_obs and norm_reward, but not {min(others)}.")
    return {ours: table.get(theirs, True) for theirs, ours in _NORMALIZES.items()}


def _steps_between_updates(pair: Any) -> Any:
    if len(pair) != 2 or pair[1] != "step":
        raise InputError(
            f"train_freq counts steps, so it can't be {list(pair)}. Give a number, such as an "
            "episode's length, and gradient_steps=-1 for one gradient step to each step."
        )
    return pair[0]


def _python_table(key: str, text: str) -> Any:
    """Parse a dict that the Zoo would run as Python. Nothing is run, and `nn.ReLU` stays a name."""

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
