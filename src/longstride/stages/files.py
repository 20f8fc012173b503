"""Read study files, which are TOML files that give a study's settings in place of flags.

A file holds one study, or several as `[[stage]]` tables that run in order. Keys at the top of the
file are shared by all stages that take them. A stage can use the macro or variant that an earlier
one found, by a reference of the form `stage:NAME`.
"""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from longstride.envs.catalog import is_built_in
from longstride.errors import InputError, choose, normalize_name, unknown
from longstride.experiments.behavior.study import default_learner
from longstride.inputs import check_format, read_text
from longstride.learners import LEARNERS
from longstride.macros.parsing import inline_file, is_path
from longstride.search.strategies import STRATEGIES
from longstride.search.strategy import DEFAULT_STRATEGY
from longstride.studies.plan import MACRO_KEYS, PATH_KEYS, STUDY_FORMAT
from longstride.studies.python_values import for_toml, from_toml
from longstride.studies.routing import setting_paths
from longstride.studies.settings import COMMANDS, Options
from longstride.tuning.contenders import raced_learners
from longstride.variant import as_table

BUILT_IN = Path(__file__).parent / "builtin"
REFERENCE = "stage:"
# Other accepted spellings of keys, each with its standard one.
_SYNONYMS = {
    "set": "settings",
    "env_arg": "env_args",
    "envs": "env",
    "learners": "learner",
    "macros": "macro",
    "variant": "variants",
    "stages": "stage",
}


@dataclass(frozen=True)
class Stage:
    """One study in a study file: its command, such as `search`, and the values of its keys."""

    name: str | None  # None in a file without stages
    command: str
    values: dict[str, Any]

    @property
    def takes_many(self) -> bool:
        """Tell whether the stage's command takes several environments, in one run folder."""
        return "envs" in COMMANDS[self.command].model_fields

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` with each key of the study file renamed to the study class's field."""
        names = {_SYNONYMS.get(name, name): name for name in COMMANDS[self.command].model_fields}
        return {names[key]: value for key, value in values.items()}

    def uses(self, setting: str) -> bool:
        """Tell whether a setting that is given for all stages applies to this one.

        It applies unless its prefix, such as `dqn` in `dqn.gamma`, names a learner or a search
        strategy that the stage doesn't use.
        """
        envs = [str(env) for env in _listed(self.values.get("env", []))]
        if self.command == "behavior":
            default = [default_learner(env) for env in envs]
        elif self.command == "tune":
            default = raced_learners()
        else:
            default = ["a2c" if all(map(is_built_in, envs)) else "ppo"]
        in_use = _listed(self.values.get("learner", default))
        if self.command in ("search", "tune"):
            in_use = [*in_use, self.values.get("strategy", DEFAULT_STRATEGY)]
        others = set(map(normalize_name, [*LEARNERS, *STRATEGIES])) - {
            normalize_name(str(name)) for name in in_use
        }
        return normalize_name(setting.partition(".")[0]) not in others


@dataclass(frozen=True)
class StudyFile:
    """The contents of a study file. A file without `[[stage]]` tables has one unnamed stage."""

    name: str
    about: str  # the file's description of itself
    stages: list[Stage]
    options: dict[str, Any]  # the options for running the study, such as `out` and `workers`

    @property
    def has_stages(self) -> bool:
        """Tell whether the file has `[[stage]]` tables, rather than one study."""
        return self.stages[0].name is not None

    def repeat(self, scale: float | None) -> str:
        """Return the TOML text of a study file that repeats this study.

        Macros from files are written inline, and each stage's scale is multiplied by `scale`.
        """
        stages = []
        for stage in self.stages:
            values = map_macros(stage.values, inline_file)
            values |= {"scale": scale * values.get("scale", 1)} if scale else {}
            stages.append({"name": stage.name, "command": stage.command, **for_toml(values)})
        return tomli_w.dumps({"format": STUDY_FORMAT, "name": self.name, "stage": stages})


def built_in_studies() -> dict[str, Path]:
    """Return the path of each study file that comes with Longstride, by the study's name."""
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def read_study(source: str | Path, overrides: Mapping[str, Any] | None = None) -> StudyFile:
    """Read and check a study file, given its path, its run folder or a built-in study's name.

    `overrides` has values from the command line, which take precedence in every stage.
    """
    path = Path(source).expanduser()
    if path.is_dir() and (path / "study.toml").is_file():
        path /= "study.toml"
    if not path.is_file() and not path.suffix and len(path.parts) == 1:
        path = built_in_studies()[choose("study", str(source), built_in_studies())]
    text = read_text(path, "study file")
    try:
        top = _normalise_keys(from_toml(tomllib.loads(text)))
        check_format(top.pop("format", STUDY_FORMAT), STUDY_FORMAT, path)
        name, about = str(top.pop("name", path.stem)), str(top.pop("about", ""))
        options = {key: top.pop(key) for key in Options.model_fields if key in top}
        if "trust" in options:
            raise InputError("A file can't trust itself. Remove trust, and pass --trust.")
        stages = [_resolve_paths(stage, path.parent) for stage in _stages(top)]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for stage in stages:
        _override(stage, stages, overrides or {})
    return StudyFile(name, about, stages, options)


def is_reference(value: object) -> bool:
    """Tell whether a value is a `stage:NAME`, which stands for an earlier stage's winner."""
    return isinstance(value, str) and value.strip().lower().startswith(REFERENCE)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """Return a copy of nested dicts and lists, with `change` applied to every string value."""
    if isinstance(value, Mapping):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def map_macros(values: Mapping[str, Any], change: Callable[[str], Any]) -> dict[str, Any]:
    """Return a copy of a stage's values, with `change` applied to each string that is a macro."""
    changed = {key: map_texts(values[key], change) for key in MACRO_KEYS if key in values}
    if "variants" in values:
        changed["variants"] = [
            each if isinstance(each, str) else map_macros(each, change)
            for each in values["variants"]
        ]
    return {**values, **changed}


def _stages(top: dict[str, Any]) -> list[Stage]:
    """Return the stages of a file, given its top-level table, and check their names and keys."""
    if "stage" not in top:
        return [_stage(None, top, {})]
    shared = {key: value for key, value in top.items() if key != "stage"}
    every = [key for command in COMMANDS for key in _keys(command)]
    if strays := [key for key in shared if key not in every]:
        raise unknown("key", strays[0], [*every, "stage", *Options.model_fields])
    stages: list[Stage] = []
    for table in _tables(top["stage"], "stage"):
        name = str(table.pop("name", "")).strip()
        if not name or not all(letter.isalnum() or letter in "-_ " for letter in name):
            raise InputError(
                f"Each stage needs a name of letters, digits and dashes, not {name!r}."
            )
        if normalize_name(name) in [normalize_name(stage.name or "") for stage in stages]:
            raise InputError(f"Two stages are named {name}.")
        try:
            stages.append(_stage(name, table, shared))
        except InputError as error:
            raise InputError(f"In the stage {name}: {error}") from None
    if unused := [key for key in shared if not any(key in _keys(s.command) for s in stages)]:
        raise InputError(f"No stage takes the key {unused[0]}.")
    return stages


def _stage(name: str | None, table: dict[str, Any], shared: Mapping[str, Any]) -> Stage:
    """Build a stage from its own table and those of the file's `shared` keys that it takes.

    The stage's own values take precedence. `settings` and `env_args` are merged key by key.
    """
    if "command" not in table and "command" not in shared:
        raise InputError(f'Say what to do, with command = "..." and one of {", ".join(COMMANDS)}.')
    command = choose("command", str(table.get("command", shared.get("command"))), COMMANDS)
    if strays := [key for key in table if key not in _keys(command)]:
        raise unknown(f"key for {command}", strays[0], _keys(command))
    values = {key: value for key, value in shared.items() if key in _keys(command)} | table
    values.pop("command")
    for key in ("settings", "env_args"):
        if not all(isinstance(each.get(key, {}), dict) for each in (shared, table)):
            raise InputError(f"{key} must be a table, such as {key} = {{ n_envs = 8 }}.")
    stage = Stage(name, command, values)
    if "settings" in shared:
        used = {k: v for k, v in _flat(shared["settings"]).items() if stage.uses(k)}
        values["settings"] = used | _flat(table.get("settings", {}))
    if "env_args" in shared:
        values["env_args"] = shared["env_args"] | table.get("env_args", {})
    if "variants" in values:
        values["variants"] = [
            each if isinstance(each, str) else _tables(each, "variant")[0]
            for each in _listed(values["variants"])
        ]
    return stage


def _override(stage: Stage, stages: list[Stage], overrides: Mapping[str, Any]) -> None:
    """Apply values from the command line to `stage`, in place. Tables are merged key by key."""
    for key, value in overrides.items():
        if key == "settings" and value is not None:
            # A setting that no stage uses is kept, so that checking the stage refuses it by name.
            stage.values[key] = _flat(stage.values.get(key, {})) | {
                name: each
                for name, each in _flat(value).items()
                if stage.uses(name) or not any(other.uses(name) for other in stages)
            }
        elif isinstance(value, Mapping):
            stage.values[key] = stage.values.get(key, {}) | value
        elif value is not None:
            stage.values[key] = value


def _listed(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested tables of settings into one dict with dotted keys, such as `ppo.n_steps`."""
    return {".".join(path): value for path, value in setting_paths(table)}


def _keys(command: str) -> list[str]:
    """Return the keys that a stage with this command may have."""
    return ["command", *(_SYNONYMS.get(key, key) for key in COMMANDS[command].model_fields)]


def _tables(value: Any, name: str) -> list[dict[str, Any]]:
    """Return the `[[name]]` tables in `value` with normalised keys, or raise InputError."""
    tables = _listed(value)
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"Write each {name} as a table, under a line [[{name}]].")
    return [_normalise_keys(table) for table in tables]


def _normalise_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Normalise the spelling of keys: `Max-Length` is `max_length`, and `set` is `settings`."""
    normalised: dict[str, Any] = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if (key := _SYNONYMS.get(key, key)) in normalised:
            raise InputError(f"The key {key} is given twice.")
        normalised[key] = value
    normalised.pop("as_first_release", None)  # A study.toml of format 1 may have this.
    return normalised


def _resolve_paths(stage: Stage, folder: Path) -> Stage:
    """Return the stage with its relative paths resolved against the study file's folder."""
    values = map_macros(stage.values, lambda text: str(folder / text) if is_path(text) else text)
    if "variants" in values:
        values["variants"] = [
            _variant_from_file(folder.absolute() / Path(each).expanduser(), stage)
            if isinstance(each, str) and not is_reference(each)
            else each
            for each in values["variants"]
        ]
    for key in values.keys() & PATH_KEYS:
        if not isinstance(values[key], list):  # A list holds the demonstrations themselves.
            values[key] = str(folder.absolute() / Path(str(values[key])).expanduser())
    return Stage(stage.name, stage.command, values)


def _variant_from_file(path: Path, stage: Stage) -> Any:
    """Return the variant in a file as a table, or only the file's path for a `train` stage.

    `train` reads the file itself, since it may also hold the learner and settings that `tune`
    chose.
    """
    return str(path) if stage.command == "train" else as_table(path)
