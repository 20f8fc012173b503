"""The parts of a study file, and the macros and variants that they take from earlier ones."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from longstride.envs.catalog import resolve
from longstride.envs.environment import Environment
from longstride.errors import InputError, choose, fold
from longstride.inputs import check
from longstride.macros.parsing import parse_macros, spell
from longstride.stages.files import REFERENCE, Stage, StudyFile, is_reference, map_macros
from longstride.studies.configs import preprocessing_options
from longstride.studies.plan import MACRO_KEYS
from longstride.studies.settings import EnvironmentStudy


class StagePart(NamedTuple):
    """A unit with its own run folder: a stage, or a search or training on one environment."""

    stage: Stage
    envs: dict[str, Any]  # as written, by their proper names
    path: str  # within the study's folder
    sources: dict[str, dict[str, "StagePart"]]  # for each `stage:NAME`, each environment's search

    @property
    def needs(self) -> set[str]:
        """Return the paths of the searches that must finish first."""
        return {searches[env].path for searches in self.sources.values() for env in self.envs}

    def on(self, names: Sequence[str]) -> "StagePart":
        return self._replace(envs={name: env for name, env in self.envs.items() if name in names})

    def action_names(self, env: str) -> tuple[str, ...]:
        return _environment(self.stage, self.envs[env]).layout.action_names

    def values(self, found: Callable[["StagePart"], Any]) -> dict[str, Any]:
        """Return the stage's values on these environments, with references to stages resolved.

        `found` gives the macro of a search, and the variant of a tuning.
        """
        variants = [each for each in self.stage.values.get("variants", []) if is_reference(each)]
        macros = {
            text: {env: list(found(searches[env])) for env in self.envs}
            for text, searches in self.sources.items()
            if text not in variants
        }
        values = map_macros(self.stage.values, lambda text: macros.get(text, text))
        if (length := str(values.get("max_length"))) in macros:
            [values["max_length"]] = map(len, macros[length].values())
        for text in variants:
            source = self.sources[text][next(iter(self.envs))]
            variant = {"name": source.stage.name, **(found(source) or {})}
            values["variants"] = [variant if v == text else v for v in values["variants"]]
        envs = list(self.envs.values())
        values["env"] = (envs or None) if self.stage.takes_many else envs[0]
        return self.stage.fields(values)


@contextlib.contextmanager
def errors_of(stage: Stage) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the stage {stage.name}: {error}") if stage.name else error from None


def parts_of(file: StudyFile) -> list[StagePart]:
    parts: list[StagePart] = []
    for stage in file.stages:
        with errors_of(stage):
            parts += _split(stage, parts)
    return parts


def stand_in(search: StagePart, file: StudyFile) -> tuple[str, str] | None:
    """Return a placeholder macro, different for each search, for checking later stages."""
    if search.stage.command == "tune":
        return None
    [actions] = map(search.action_names, search.envs)
    second, first = divmod(file.stages.index(search.stage), len(actions))
    return actions[first], actions[second % len(actions)]


def choose_parts(
    parts: Sequence[StagePart], stages: Sequence[str] | None, envs: Sequence[str] | None
) -> list[StagePart]:
    if stages:
        known = [part.stage.name for part in parts if part.stage.name]
        names = [choose("stage", name, known) for name in stages]
        parts = [part for part in parts if part.stage.name in names]
    if envs:
        spellings = {
            str(w): name for p in parts for name, written in p.envs.items() for w in (name, written)
        }
        names = [spellings[choose("environment of these stages", env, spellings)] for env in envs]
        parts = [part.on(names) for part in parts if part.envs.keys() & names]
    return list(parts)


def without_searches(file: StudyFile) -> StudyFile:
    """Drop a study's genetic searches, and use the paper's macros in place of their winners."""
    skipped = {
        fold(f"{REFERENCE}{stage.name}"): stage
        for stage in file.stages
        if stage.name and stage.command == "search" and stage.values.get("strategy") == "genetic"
    }
    if not skipped or len(skipped) == len(file.stages):
        raise InputError("--published stands in for genetic search stages that later stages use.")

    def replace(text: str) -> str:
        stage = skipped.get(fold(text))
        return f"published:{stage.values.get('learner', 'a2c')}" if stage else text

    stages = []
    for stage in [stage for stage in file.stages if stage not in skipped.values()]:
        values = map_macros(stage.values, replace)
        if fold(str(length := values.get("max_length"))) in skipped:
            values["max_length"] = len(spell(replace(str(length)), values["env"])[0])
        stages.append(dataclasses.replace(stage, values=values))
    return dataclasses.replace(file, name=f"{file.name}-published", stages=stages)


def _environment(stage: Stage, env: Any) -> Environment:
    keys = {"env_args", "wrappers", "actions", "unchecked"} & stage.values.keys()
    study = check(EnvironmentStudy, {key: stage.values[key] for key in keys}, "key")
    return resolve(env, study.env_args, preprocessing_options(study))


def _split(stage: Stage, earlier: Sequence[StagePart]) -> list[StagePart]:
    written = stage.values.get("env", [])
    envs = {
        _environment(stage, each).name: each
        for each in (written if isinstance(written, list) else [written])
    }
    if not envs and "traces" not in stage.values:
        raise InputError("The key env is missing.")
    whole = StagePart(stage, envs, stage.name or "", {})
    whole.sources.update(
        (text, _searches(text, whole, earlier, "search")) for text in _references(stage.values)
    )
    for text in filter(is_reference, stage.values.get("variants", [])):
        whole.sources[text] = tunings = _searches(text, whole, earlier, "tune")
        if stage.takes_many and len({tunings[env].path for env in envs}) > 1:
            raise InputError(f"{text} is another variant on each environment. Give each a stage.")
    if stage.takes_many or len(envs) == 1:
        return [whole]
    if stage.name is None:
        raise InputError(f"To {stage.command} on several environments, put it in a [[stage]].")
    paths = {name: f"{stage.name}/{re.sub(r'[^A-Za-z0-9-]+', '-', name)}" for name in envs}
    return [whole.on([name])._replace(path=path) for name, path in paths.items()]


def _searches(
    reference: str, part: StagePart, earlier: Sequence[StagePart], command: str
) -> dict[str, StagePart]:
    """Map each environment to the referenced stage's search on it, or else to its only search."""
    known = {each.stage.name or "" for each in earlier if each.stage.command == command}
    name = choose(f"earlier {command} stage", reference.partition(":")[2], sorted(known))
    searches = {env: each for each in earlier if each.stage.name == name for env in each.envs}
    if len(searches) > 1:
        if missing := [env for env in part.envs if env not in searches]:
            raise InputError(f"The stage {name} has no {command} on {missing[0]}.")
        return searches
    [(source, search)] = searches.items()
    for env in part.envs:  # the search may find any of its actions, so all must exist here
        parse_macros([search.action_names(source)], part.action_names(env), env)
    return dict.fromkeys(part.envs, search)


def _references(values: Mapping[str, Any]) -> Iterator[str]:
    for key in (*MACRO_KEYS, "max_length"):
        yield from filter(is_reference, _texts(values.get(key)))
    for variant in values.get("variants", []):
        yield from () if isinstance(variant, str) else _references(variant)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
