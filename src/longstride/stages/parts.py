"""Split a study file's stages into parts, and resolve their references to earlier stages.

A part is the unit that gets a run folder. A stage whose command takes one environment has a part
for each of its environments, and any other stage is one part. A reference, `stage:NAME`, stands for
the macro that an earlier `search` found, or the variant that an earlier `tune` found.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from longstride.envs.catalog import resolve
from longstride.envs.environment import Environment
from longstride.errors import InputError, choose, normalize_name
from longstride.inputs import check
from longstride.macros.parsing import parse_macros, split_macros
from longstride.stages.files import REFERENCE, Stage, StudyFile, is_reference, map_macros
from longstride.studies.configs import preprocessing_options
from longstride.studies.plan import MACRO_KEYS
from longstride.studies.routing import split_by_env
from longstride.studies.settings import EnvironmentStudy


class StagePart(NamedTuple):
    """A piece of a study with its own run folder: a whole stage, or a stage on one environment."""

    stage: Stage
    envs: dict[str, Any]  # each environment as the file gives it, by its canonical name
    path: str  # the part's run folder, relative to the study's folder
    # For each `stage:NAME` that the stage has, the earlier part that supplies its value on each
    # environment.
    sources: dict[str, dict[str, "StagePart"]]
    left_out: tuple[str, ...] = ()  # the names of the stage's environments that this part lacks

    @property
    def needs(self) -> set[str]:
        """Return the paths of the earlier parts whose results this part uses."""
        return {by_env[env].path for by_env in self.sources.values() for env in self.envs}

    def on(self, names: Sequence[str]) -> "StagePart":
        """Return a copy of this part with only the named environments."""
        envs = {name: env for name, env in self.envs.items() if name in names}
        left_out = (*self.left_out, *(name for name in self.envs if name not in names))
        return self._replace(envs=envs, left_out=left_out)

    def action_names(self, env: str) -> tuple[str, ...]:
        """Return the names of the actions of one of this part's environments."""
        return _environment(self.stage, self.envs[env]).layout.action_names

    def values(self, winner_of: Callable[["StagePart"], Any]) -> dict[str, Any]:
        """Return the arguments of this part's study, with each `stage:NAME` replaced by its value.

        `winner_of` takes an earlier part, and returns its macro if it is a `search`, or its variant
        if it is a `tune`.
        """
        variants = [each for each in self.stage.values.get("variants", []) if is_reference(each)]
        macros = {
            text: {env: list(winner_of(by_env[env])) for env in self.envs}
            for text, by_env in self.sources.items()
            if text not in variants
        }
        values = map_macros(self.stage.values, lambda text: macros.get(text, text))
        if (length := str(values.get("max_length"))) in macros:
            [values["max_length"]] = map(len, macros[length].values())
        for text in variants:
            source = self.sources[text][next(iter(self.envs))]
            variant = {"name": source.stage.name, **(winner_of(source) or {})}
            values["variants"] = [variant if v == text else v for v in values["variants"]]
        if self.left_out and "settings" in values:
            values["settings"], _ = split_by_env(values["settings"], self.left_out)
        envs = list(self.envs.values())
        values["env"] = (envs or None) if self.stage.takes_many else envs[0]
        return self.stage.fields(values)


@contextlib.contextmanager
def errors_of(stage: Stage) -> Iterator[None]:
    """Add the stage's name to the message of any InputError that is raised in this context."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the stage {stage.name}: {error}") if stage.name else error from None


def parts_of(file: StudyFile) -> list[StagePart]:
    """Split all stages of a study file into parts, in the order in which they run."""
    parts: list[StagePart] = []
    for stage in file.stages:
        with errors_of(stage):
            parts += _split(stage, parts)
    return parts


def stand_in(source: StagePart, file: StudyFile) -> tuple[str, str] | None:
    """Return a placeholder for an earlier part's winner, so that later stages can be checked.

    For a `search` this is a macro of two actions, which differs from stage to stage. For a `tune`
    it is None.
    """
    if source.stage.command == "tune":
        return None
    [actions] = map(source.action_names, source.envs)
    second, first = divmod(file.stages.index(source.stage), len(actions))
    return actions[first], actions[second % len(actions)]


def choose_parts(
    parts: Sequence[StagePart], stages: Sequence[str] | None, envs: Sequence[str] | None
) -> list[StagePart]:
    """Return the parts that `--stage` and `--env` select, narrowed to the selected environments."""
    if stages:
        known = [part.stage.name for part in parts if part.stage.name]
        names = [choose("stage", name, known) for name in stages]
        parts = [part for part in parts if part.stage.name in names]
    if envs:
        spellings = {
            str(spelling): name
            for part in parts
            for name, written in part.envs.items()
            for spelling in (name, written)
        }
        names = [spellings[choose("environment of these stages", env, spellings)] for env in envs]
        parts = [part.on(names) for part in parts if part.envs.keys() & names]
    return list(parts)


def without_searches(file: StudyFile) -> StudyFile:
    """Drop a study's genetic searches, and use the paper's macros in place of their winners."""
    skipped = {
        normalize_name(f"{REFERENCE}{stage.name}"): stage
        for stage in file.stages
        if stage.name and stage.command == "search" and stage.values.get("strategy") == "genetic"
    }
    if not skipped or len(skipped) == len(file.stages):
        raise InputError("--published stands in for genetic search stages that later stages use.")

    def replace(text: str) -> str:
        stage = skipped.get(normalize_name(text))
        return f"published:{stage.values.get('learner', 'a2c')}" if stage else text

    stages = []
    for stage in [stage for stage in file.stages if stage not in skipped.values()]:
        values = map_macros(stage.values, replace)
        if normalize_name(str(length := values.get("max_length"))) in skipped:
            values["max_length"] = len(split_macros(replace(str(length)), values["env"])[0])
        stages.append(dataclasses.replace(stage, values=values))
    return dataclasses.replace(file, name=f"{file.name}-published", stages=stages)


def _environment(stage: Stage, env: Any) -> Environment:
    """Resolve an environment as the file gives it, with the stage's arguments and wrappers."""
    keys = {"env_args", "wrappers", "actions", "unchecked"} & stage.values.keys()
    study = check(EnvironmentStudy, {key: stage.values[key] for key in keys}, "key")
    return resolve(env, study.env_args, preprocessing_options(study))


def _split(stage: Stage, earlier: Sequence[StagePart]) -> list[StagePart]:
    """Return the parts of one stage, with its references linked to the `earlier` parts."""
    written = stage.values.get("env", [])
    envs = {
        _environment(stage, each).name: each
        for each in (written if isinstance(written, list) else [written])
    }
    if not envs and "traces" not in stage.values:
        raise InputError("The key env is missing.")
    whole = StagePart(stage, envs, stage.name or "", {})
    whole.sources.update(
        (text, _sources_of(text, whole, earlier, "search")) for text in _references(stage.values)
    )
    for text in filter(is_reference, stage.values.get("variants", [])):
        whole.sources[text] = tunings = _sources_of(text, whole, earlier, "tune")
        if stage.takes_many and len({tunings[env].path for env in envs}) > 1:
            raise InputError(f"{text} is another variant on each environment. Give each a stage.")
    if stage.takes_many or len(envs) == 1:
        return [whole]
    if stage.name is None:
        raise InputError(f"To {stage.command} on several environments, put it in a [[stage]].")
    paths = {name: f"{stage.name}/{re.sub(r'[^A-Za-z0-9-]+', '-', name)}" for name in envs}
    return [whole.on([name])._replace(path=path) for name, path in paths.items()]


def _sources_of(
    reference: str, part: StagePart, earlier: Sequence[StagePart], command: str
) -> dict[str, StagePart]:
    """Return, for each environment, the earlier part that supplies the value of a `stage:NAME`.

    `command` is the command that the named stage must have. If that stage ran on several
    environments, each supplies its own value. If it ran on one, that value is used for all.
    """
    known = {each.stage.name or "" for each in earlier if each.stage.command == command}
    name = choose(f"earlier {command} stage", reference.partition(":")[2], sorted(known))
    by_env = {env: each for each in earlier if each.stage.name == name for env in each.envs}
    if len(by_env) > 1:
        if missing := [env for env in part.envs if env not in by_env]:
            raise InputError(f"The stage {name} has no {command} on {missing[0]}.")
        return by_env
    [(source_env, source)] = by_env.items()
    for env in part.envs:  # The winner may use any of the source's actions, so all must exist here.
        parse_macros([source.action_names(source_env)], part.action_names(env), env)
    return dict.fromkeys(part.envs, source)


def _references(values: Mapping[str, Any]) -> Iterator[str]:
    """Yield each `stage:NAME` that stands for a macro or its length in a stage's values."""
    for key in (*MACRO_KEYS, "max_length"):
        yield from filter(is_reference, _texts(values.get(key)))
    for variant in values.get("variants", []):
        yield from () if isinstance(variant, str) else _references(variant)


def _texts(value: Any) -> Iterator[str]:
    """Yield every string value in nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
