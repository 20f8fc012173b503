"""Read an environment's hyperparameters from a YAML file of the RL Baselines3 Zoo.

A file such as the Zoo's `ppo.yml` has an "entry" for each environment id. The `config.yml` that the
Zoo saves with a run is a single entry. Each key keeps the meaning that it has in the Zoo.
"""

import contextlib
import re
from collections import OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from longstride.envs.preprocessing import Wrapper
from longstride.errors import InputError, normalize_name, unknown
from longstride.inputs import parse_count, read_text
from longstride.integrations.zoo import normalize_settings, parse_python_dict

_ONLY_FOR_LOGS = ("monitor_kwargs", "verbose", "tensorboard_log", "stats_window_size")
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers:AtariWrapper"
# For some of the Zoo's own wrappers: our equivalent, and the arguments that it names differently.
_EQUIVALENTS = {
    "rl_zoo3.wrappers:YAMLCompatResizeObservation": ("gymnasium.wrappers:ResizeObservation", {}),
    "rl_zoo3.wrappers:FrameSkip": ("longstride:RepeatActions", {"skip": "repeat"}),
}
_MOST_VALUES = 10_000  # the most values that an entry may have, with its YAML aliases expanded


class ZooEntry(NamedTuple):
    """One environment's entry in a Zoo file, split into the options of a Longstride study."""

    steps: int | None  # the entry's `n_timesteps`
    wrappers: list[Any]  # in their JSON form, innermost first
    env_args: dict[str, Any]
    settings: dict[str, Any]  # for the learner, which refuses any key that it doesn't know


class _Loader(yaml.SafeLoader):
    """A YAML loader that reads the Python tags of the Zoo's `config.yml` as plain data."""

    def pairs(self, node: yaml.SequenceNode) -> OrderedDict[Any, Any]:
        """Build an OrderedDict from the list of key-value pairs that YAML saves it as."""
        return OrderedDict(*self.construct_sequence(node, deep=True))

    def dotted_name(self, name: str, node: yaml.Node) -> str:
        """Turn the name in a `python/name:` tag into `module:Name`, without importing it."""
        return ":".join(name.rsplit(".", 1))


_TAG = "tag:yaml.org,2002:python/"
_Loader.add_constructor(_TAG + "object/apply:collections.OrderedDict", _Loader.pairs)
_Loader.add_constructor(_TAG + "tuple", _Loader.construct_yaml_seq)
_Loader.add_multi_constructor(_TAG + "name:", _Loader.dotted_name)


def read_entry(path: Path, env: str, is_atari: bool, changes: Mapping[str, Any]) -> ZooEntry:
    """Read the entry for the environment id `env` from a Zoo file, and translate it.

    `changes` override keys of the entry before it is translated. A `config.yml` that the Zoo saved
    is a single entry, which is used whatever `env` is.
    """
    entry, place = _load(path), str(path)
    if not isinstance(entry, OrderedDict) and "n_timesteps" not in entry:
        entries = {str(name): each for name, each in entry.items()}
        name = _entry_name(path, entries, env, is_atari)
        entry, place = entries[name], f"{path}, in {name}"
    try:
        if not isinstance(entry, dict):
            raise InputError("It is no table of settings.")
        _refuse_if_huge(entry)
        entry = {str(key).strip().lower(): value for key, value in entry.items()}
        return _translated(entry | dict(changes), is_atari)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _entry_name(path: Path, entries: Collection[str], env: str, is_atari: bool) -> str:
    """Return the name of the entry that matches `env`, falling back on "atari" and "default"."""
    wanted = re.sub(r"^.*:", "", env.strip())
    names = [name for name in entries if normalize_name(wanted) == normalize_name(name)]
    if not re.search(r"-v\d+$", wanted):  # Without a version, an id means the newest.
        names += sorted(
            (n for n in entries if normalize_name(wanted) == normalize_name(n.rpartition("-v")[0])),
            reverse=True,
        )
    fallbacks = ["atari", "default"] if is_atari else ["default"]
    names += [name for name in fallbacks if name in entries]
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
    """Raise an InputError if an entry has too many nested values, as YAML aliases can cause."""
    values = [entry]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > _MOST_VALUES:
            raise InputError(f"It has over {_MOST_VALUES:,} values.")


def _translated(entry: dict[str, Any], is_atari: bool) -> ZooEntry:
    """Split a Zoo entry into steps, wrappers, environment arguments and a learner's settings."""
    settings = {k: v for k, v in entry.items() if k not in _ONLY_FOR_LOGS and v is not None}
    for key, value in settings.items():
        if isinstance(value, str) and value.lstrip().startswith(("dict(", "{")):
            settings[key] = parse_python_dict(key, value)
        elif isinstance(value, str):
            with contextlib.suppress(ValueError):  # YAML takes 3e-4 for text.
                settings[key] = float(value)
    if "normalize" in settings:
        value = settings.pop("normalize")
        flags = value if isinstance(value, Mapping) else {"norm_obs": value, "norm_reward": value}
        if "gamma" in settings:  # The Zoo copies gamma into `normalize`, and saves it there too.
            flags = {key: flag for key, flag in flags.items() if key != "gamma"}
        settings = normalize_settings(flags) | settings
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
    if is_atari:  # Our emulator already does the work of AtariWrapper, and stacks 4 frames.
        if [each.name for each in wrappers] != [_ATARI_WRAPPER] or frames != 4:
            raise InputError("On Atari, env_wrapper must be AtariWrapper, and frame_stack 4.")
        env_args = env_args | dict(wrappers[0].args)
        clip_rewards = env_args.pop("clip_reward", True)
        return ZooEntry(steps, [], env_args, {"clip_rewards": clip_rewards} | settings)
    if frames > 1:
        wrappers.append(Wrapper("longstride:StackFrames", {"count": frames}))
    return ZooEntry(
        steps, [_resolved_wrapper(each).to_json() for each in wrappers], env_args, settings
    )


def _resolved_wrapper(wrapper: Wrapper) -> Wrapper:
    """Replace a Zoo wrapper by our equivalent if there is one, and check that it can be loaded."""
    name, renamed = _EQUIVALENTS.get(wrapper.name, (wrapper.name, {}))
    resolved = Wrapper(name, {renamed.get(key, key): value for key, value in wrapper.args.items()})
    try:
        resolved.loaded()
    except InputError as error:
        raise InputError(f"env_wrapper has {wrapper.name}. {error}") from None
    return resolved
