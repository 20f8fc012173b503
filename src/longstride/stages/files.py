"""Read study files: TOML that says what flags can, with stages that use each other's macros."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from longstride.envs.catalog import is_built_in
from longstride.errors import InputError, choose, fold, unknown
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
    name: str | None  # None in a file without stages
    command: str
    values: dict[str, Any]

    @property
    def takes_many(self) -> bool:
        """Tell whether the stage's environments share one run folder."""
        return "envs" in COMMANDS[self.command].model_fields

    def fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Rename the keys of a study file to the study's field names."""
        names = {_SYNONYMS.get(name, name): name for name in COMMANDS[self.command].model_fields}
        return {names[key]: value for key, value in values.items()}

    def uses(self, setting: str) -> bool:
        """Tell whether a setting applies: it does unless it names another learner or strategy."""
        envs = [str(env) for env in _listed(self.values.get("env", []))]
        if self.command == "behavior":
            default = [default_learner(env) for env in envs]
        elif self.command == "tune":
            default = raced_learners()
        else:
            default = ["a2c" if all(map(is_built_in, envs)) else "ppo"]
        users = _listed(self.values.get("learner", default))
        if self.command in ("search", "tune"):
            users = [*users, self.values.get("strategy", DEFAULT_STRATEGY)]
        others = set(map(fold, [*LEARNERS, *STRATEGIES])) - {fold(str(name)) for name in users}
        return fold(setting.partition(".")[0]) not in others


@dataclass(frozen=True)
class StudyFile:
    name: str
    about: str
    stages: list[Stage]
    options: dict[str, Any]  # how to run it: out, workers and the like

    @property
    def has_stages(self) -> bool:
        return self.stages[0].name is not None

    def repeat(self, scale: float | None) -> str:
        """Return the text of the file that repeats this study at this scale."""
        stages = []
        for stage in self.stages:
            values = map_macros(stage.values, inline_file)
            values |= {"scale": scale * values.get("scale", 1)} if scale else {}
            stages.append({"name": stage.name, "command": stage.command, **for_toml(values)})
        return tomli_w.dumps({"format": STUDY_FORMAT, "name": self.name, "stage": stages})


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def read_study(source: str | Path, overrides: Mapping[str, Any] | None = None) -> StudyFile:
    """Read a study file, or a built-in study by name. `overrides` apply to every stage."""
    path = Path(source).expanduser()
    if path.is_dir() and (path / "study.toml").is_file():
        path /= "study.toml"
    if not path.is_file() and not path.suffix and len(path.parts) == 1:
        path = built_in_studies()[choose("study", str(source), built_in_studies())]
    text = read_text(path, "study file")
    try:
        top = _tidy(from_toml(tomllib.loads(text)))
        check_format(top.pop("format", STUDY_FORMAT), STUDY_FORMAT, path)
        name, about = str(top.pop("name", path.stem)), str(top.pop("about", ""))
        options = {key: top.pop(key) for key in Options.model_fields if key in top}
        if "trust" in options:
            raise InputError("A file can't trust itself. Remove trust, and pass --trust.")
        stages = [_near(stage, path.parent) for stage in _stages(top)]
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for stage in stages:
        _override(stage, stages, overrides or {})
    return StudyFile(name, about, stages, options)


def is_reference(value: object) -> bool:
    """Tell whether a value stands for what an earlier stage found."""
    return isinstance(value, str) and value.strip().lower().startswith(REFERENCE)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def map_macros(values: Mapping[str, Any], change: Callable[[str], Any]) -> dict[str, Any]:
    """Apply `change` to every text in a stage's values that stands for a macro."""
    changed = {key: map_texts(values[key], change) for key in MACRO_KEYS if key in values}
    if "variants" in values:
        changed["variants"] = [
            each if isinstance(each, str) else map_macros(each, change)
            for each in values["variants"]
        ]
    return {**values, **changed}


def _stages(top: dict[str, Any]) -> list[Stage]:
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
        if fold(name) in [fold(stage.name or "") for stage in stages]:
            raise InputError(f"Two stages are named {name}.")
        try:
            stages.append(_stage(name, table, shared))
        except InputError as error:
            raise InputError(f"In the stage {name}: {error}") from None
    if unused := [key for key in shared if not any(key in _keys(s.command) for s in stages)]:
        raise InputError(f"No stage takes the key {unused[0]}.")
    return stages


def _stage(name: str | None, own: dict[str, Any], shared: Mapping[str, Any]) -> Stage:
    if "command" not in own and "command" not in shared:
        raise InputError(f'Say what to do, with command = "..." and one of {", ".join(COMMANDS)}.')
    command = choose("command", str(own.get("command", shared.get("command"))), COMMANDS)
    if strays := [key for key in own if key not in _keys(command)]:
        raise unknown(f"key for {command}", strays[0], _keys(command))
    values = {key: value for key, value in shared.items() if key in _keys(command)} | own
    values.pop("command")
    for key in ("settings", "env_args"):
        if not all(isinstance(table.get(key, {}), dict) for table in (shared, own)):
            raise InputError(f"{key} must be a table, such as {key} = {{ n_envs = 8 }}.")
    stage = Stage(name, command, values)
    if "settings" in shared:
        used = {k: v for k, v in _flat(shared["settings"]).items() if stage.uses(k)}
        values["settings"] = used | _flat(own.get("settings", {}))
    if "env_args" in shared:
        values["env_args"] = shared["env_args"] | own.get("env_args", {})
    if "variants" in values:
        values["variants"] = [
            each if isinstance(each, str) else _tables(each, "variant")[0]
            for each in _listed(values["variants"])
        ]
    return stage


def _override(stage: Stage, stages: list[Stage], overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        if key == "settings" and value is not None:
            # One that no stage uses stays, to be refused by name.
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
    return list(value) if isinstance(value, list | tuple) else [value]


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    return {".".join(path): value for path, value in setting_paths(table)}


def _keys(command: str) -> list[str]:
    return ["command", *(_SYNONYMS.get(key, key) for key in COMMANDS[command].model_fields)]


def _tables(value: Any, name: str) -> list[dict[str, Any]]:
    tables = _listed(value)
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"Write each {name} as a table, under a line [[{name}]].")
    return [_tidy(table) for table in tables]


def _tidy(table: Mapping[str, Any]) -> dict[str, Any]:
    """Normalise the spelling of keys: `Max-Length` is `max_length`, and `set` is `settings`."""
    tidy: dict[str, Any] = {}
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if (key := _SYNONYMS.get(key, key)) in tidy:
            raise InputError(f"The key {key} is given twice.")
        tidy[key] = value
    tidy.pop("as_first_release", None)  # A study.toml of format 1 may have this.
    return tidy


def _near(stage: Stage, folder: Path) -> Stage:
    """Resolve the paths that a stage names relative to the study file's folder."""
    values = map_macros(stage.values, lambda text: str(folder / text) if is_path(text) else text)
    if "variants" in values:
        values["variants"] = [
            _variant_near(folder.absolute() / Path(each).expanduser(), stage)
            if isinstance(each, str) and not is_reference(each)
            else each
            for each in values["variants"]
        ]
    for key in values.keys() & PATH_KEYS:
        if not isinstance(values[key], list):  # which are demos themselves
            values[key] = str(folder.absolute() / Path(str(values[key])).expanduser())
    return Stage(stage.name, stage.command, values)


def _variant_near(path: Path, stage: Stage) -> Any:
    """`train` needs the file itself, which may hold all of `tune`'s recipe."""
    return str(path) if stage.command == "train" else as_table(path)
