"""Read an environment's entry in a file of the RL Baselines3 Zoo, with the Zoo's meanings."""

import contextlib
import re
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from longstride.envs.preprocessing import Wrapper
from longstride.errors import InputError, fold, unknown
from longstride.inputs import parse_count, read_text
from longstride.integrations.zoo import normalizes, python_table

_ONLY_FOR_LOGS = ("monitor_kwargs", "verbose", "tensorboard_log", "stats_window_size")
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers:AtariWrapper"
# The Zoo's own wrappers that have an equal here, with any other names for their arguments.
_EQUALS = {
    "rl_zoo3.wrappers:YAMLCompatResizeObservation": ("gymnasium.wrappers:ResizeObservation", {}),
    "rl_zoo3.wrappers:FrameSkip": ("longstride:RepeatActions", {"skip": "repeat"}),
}
_MOST_VALUES = 10_000  # in an entry, once its aliases are spelt out


class ZooEntry(NamedTuple):
    steps: int | None
    wrappers: list[Any]
    env_args: dict[str, Any]
    settings: dict[str, Any]  # for the learner, which refuses any key that it doesn't know


class _Loader(yaml.SafeLoader):
    """Reads the Python tags in a config.yml that the Zoo saved as plain data, and runs nothing."""

    def pairs(self, node: yaml.SequenceNode) -> OrderedDict[Any, Any]:
        return OrderedDict(*self.construct_sequence(node, deep=True))

    def dotted_name(self, name: str, node: yaml.Node) -> str:
        return ":".join(name.rsplit(".", 1))


_TAG = "tag:yaml.org,2002:python/"
_Loader.add_constructor(_TAG + "object/apply:collections.OrderedDict", _Loader.pairs)
_Loader.add_constructor(_TAG + "tuple", _Loader.construct_yaml_seq)
_Loader.add_multi_constructor(_TAG + "name:", _Loader.dotted_name)


def read_entry(path: Path, env: str, is_atari: bool, changes: Mapping[str, Any]) -> ZooEntry:
    """Return the file's entry for `env`, with `changes`. A saved config.yml is a single entry."""
    entry, place = _load(path), str(path)
    if not isinstance(entry, OrderedDict) and "n_timesteps" not in entry:
        entries = {str(name): each for name, each in entry.items()}
        name = _entry_name(path, entries, env, is_atari)
        entry, place = entries[name], f"{path}, in {name}"
    try:
        if not isinstance(entry, dict):
            raise InputError("It is no table of settings.")
        _refuse_if_huge(entry)
        return _translated(
            {str(k).strip().lower(): v for k, v in entry.items()} | dict(changes), is_atari
        )
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _entry_name(path: Path, entries: Collection[str], env: str, is_atari: bool) -> str:
    """Return the name of the entry for `env`, or else of the one for Atari or the default."""
    wanted = re.sub(r"^.*:", "", env.strip())
    names = [name for name in entries if fold(wanted) == fold(name)]
    if not re.search(r"-v\d+$", wanted):  # Without a version, an id means the newest.
        names += sorted(
            (n for n in entries if fold(wanted) == fold(n.rpartition("-v")[0])), reverse=True
        )
    names += [name for name in ["atari"] * is_atari + ["default"] if name in entries]
    if not names:
        raise unknown(f"entry of {path}", wanted, entries)
    return names[0]


def _load(path: Path) -> dict[Any, Any]:
    try:
        loaded = yaml.load(read_text(path, "settings file"), _Loader)
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(loaded, dict):
        raise InputError(f"{path} has no entries. Write each as an id, with its settings below it.")
    return loaded


def _refuse_if_huge(entry: Any) -> None:
    values = [entry]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _MOST_VALUES:
            raise InputError(f"It has over {_MOST_VALUES:,} values.")


def _translated(entry: dict[str, Any], is_atari: bool) -> ZooEntry:
    settings = {k: v for k, v in entry.items() if k not in _ONLY_FOR_LOGS and v is not None}
    for key, value in settings.items():
        if isinstance(value, str) and value.lstrip().startswith(("dict(", "{")):
            settings[key] = python_table(key, value)
        elif isinstance(value, str):
            with contextlib.suppress(ValueError):  # YAML takes 3e-4 for text.
                settings[key] = float(value)
    if "normalize" in settings:
        value = settings.pop("normalize")
        both = value if isinstance(value, Mapping) else {"norm_obs": value, "norm_reward": value}
        if "gamma" in settings:  # The Zoo copies it into this table, and saves it there too.
            both = {key: flag for key, flag in both.items() if key != "gamma"}
        settings = normalizes(both) | settings
    if isinstance(policy := settings.get("policy"), str) and ":" not in policy:
        settings["policy"] = ":".join(policy.rsplit(".", 1))
    if settings.get("optimize_memory_usage") is False:
        del settings["optimize_memory_usage"]
    steps = parse_count(settings.pop("n_timesteps")) if "n_timesteps" in settings else None
    if not isinstance(env_args := settings.pop("env_kwargs", {}), dict):
        raise InputError(f"env_kwargs = {env_args!r} is no table.")
    listed = settings.pop("env_wrapper", [])
    wrappers = list(map(Wrapper.parse, listed if isinstance(listed, list) else [listed]))
    frames = parse_count(settings.pop("frame_stack", 1))
    if is_atari:  # Our emulator does what that wrapper and that stack do.
        if [each.name for each in wrappers] != [_ATARI_WRAPPER] or frames != 4:
            raise InputError("On Atari, env_wrapper must be AtariWrapper, and frame_stack 4.")
        env_args = env_args | dict(wrappers[0].args)
        return ZooEntry(
            steps, [], env_args, {"clip_rewards": env_args.pop("clip_reward", True)} | settings
        )
    if frames > 1:
        wrappers.append(Wrapper("longstride:StackFrames", {"count": frames}))
    return ZooEntry(steps, [_found(each).to_json() for each in wrappers], env_args, settings)


def _found(wrapper: Wrapper) -> Wrapper:
    name, renamed = _EQUALS.get(wrapper.name, (wrapper.name, {}))
    found = Wrapper(name, {renamed.get(key, key): value for key, value in wrapper.args.items()})
    try:
        found.loaded()
    except InputError as error:
        raise InputError(f"env_wrapper has {wrapper.name}. {error}") from None
    return found
