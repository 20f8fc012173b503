"""The plan of a checked study: the trials that it asks for, and what they depend on."""

import functools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tomli_w

from longstride import plugins
from longstride.agents.trainer import RunConfig
from longstride.errors import InputError, StudyError
from longstride.integrations.own_settings import STOPPED_EARLY
from longstride.learners import learner_kind
from longstride.macros.parsing import NO_MACRO, inline_file
from longstride.runtime.film import FilmSpec
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.identity import Claim
from longstride.runtime.progress import Phase
from longstride.runtime.record import Decisions, Record, cause_of
from longstride.runtime.trial import Trial
from longstride.staleness import Inputs, UserCode, longstride_inputs, package_inputs
from longstride.studies.python_values import exact_fields
from longstride.studies.settings import Study

MAX_TRIALS = 10**6
MACRO_KEYS = ("macro", "start_from")
PATH_KEYS = ("demos", "traces", "policy", "vec_normalize", "settings_file", "continue_from")
STUDY_FORMAT = 1  # of study files
_EMULATORS = {"atari": ["ale_py"], "doom": ["vizdoom"]}


class Ahead(NamedTuple):
    """Trials that may be asked for after the next batch. Running them early changes no outcome."""

    trials: list[Trial]


T = TypeVar("T")
# A study yields a batch of trials, and is sent their records. It also yields what it decides,
# the phase that it enters, and the agent to film once it has finished.
Procedure = Generator[list[Trial] | Decisions | Phase | Ahead | FilmSpec, list[Record], T]


@dataclass(frozen=True)
class Plan:
    """A study that has passed every check. Making one changes nothing on disk."""

    name: str
    study: Study
    identity: Identity
    details: dict[str, Any]  # what its own result and page need to know, beside the trials
    runs: int
    procedure: Callable[[RunFolder], Procedure[object]]
    workload: Sequence[tuple[RunConfig, int]] = ()  # how many trials like each it takes
    evaluation: Sequence[tuple[RunConfig, int]] = ()  # how many episodes it plays after training
    batches: Sequence[int] = ()  # the runs in each, where one batch waits for the last
    seconds: float = math.inf  # the most that it takes, where it has a time limit
    in_process: bool = False
    notes: tuple[str, ...] = ()  # warnings for its result
    outputs: Callable[[Any], Mapping[str, str]] = lambda result: {}  # the files that it hands over
    code: Mapping[str, UserCode] = field(default_factory=dict)  # beside that of its environments

    @property
    def configs(self) -> list[RunConfig]:
        return [config for config, _ in [*self.workload, *self.evaluation]]

    @functools.cached_property
    def inputs(self) -> Inputs:
        """Return what the trials depend on, as far as that is known before they run."""
        configs, packages = self.configs, {"numpy", "gymnasium"}
        packages.update(name for each in configs for name in _packages_of(each))
        inputs = longstride_inputs() | package_inputs(packages)
        for each in configs:
            inputs |= each.env.inputs
        for subject, code in self.all_code.items():
            inputs |= code.inputs(subject)
        return inputs

    @functools.cached_property
    def all_code(self) -> dict[str, UserCode]:
        """Return the user's code by name, with the networks, schedules and triggers in settings."""
        tables = [dict(each) for t in self.configs for each in (t.settings, t.explorer) if each]
        named = {plugins.name_of(code): code for table in tables for code in code_in(table)}
        return {**self.code, **{name: UserCode(code) for name, code in named.items()}}

    @property
    def claim(self) -> Claim:
        return Claim(
            self.identity, None if getattr(self.study, "unchecked", False) else self.inputs
        )

    def forget_side_effects(self) -> None:
        for code in {*self.all_code.values(), *(each.env.code for each in self.configs)}:
            code.forget_side_effects()


def _packages_of(config: RunConfig) -> Iterator[str]:
    yield from _EMULATORS.get(config.env.family, ())
    yield from ["envpool"] * config.env.is_envpool + ["torch"] * config.uses_torch
    if config.settings.library == "longstride" and config.settings.has_network:
        yield from ("numba", "scipy")
    if extra := learner_kind(config.learner).extra:
        yield from ("stable_baselines3", extra[1])


def code_in(settings: Mapping[str, Any]) -> Iterator[Any]:
    for value in settings.values():
        if isinstance(value, Mapping):
            yield from code_in(value)
        elif callable(value):
            yield value


def study_toml(study: Study) -> str:
    """Return the study file that repeats a study, with macros inlined in place of their files."""

    def inlined(value: Any, key: str = "") -> Any:
        if key in ("settings", "env_args", "wrappers"):  # whose keys are the user's
            return value
        if isinstance(value, dict):
            is_macros = key in MACRO_KEYS
            return {
                k: inlined(v, key if is_macros else k) for k, v in value.items() if v is not None
            }
        if isinstance(value, list):
            return [inlined(NO_MACRO if each is None else each, key) for each in value]
        return inline_file(value) if key in MACRO_KEYS and isinstance(value, str) else value

    given = study.model_fields_set
    values = {k: v for k, v in study.plain().items() if k in given or "traces" not in given}
    values |= {key: value for key, value in exact_fields(study).items() if key in values}
    values = {key: value for key, value in values.items() if value not in ([], {})}
    defaults = {key: field.default for key, field in type(study).model_fields.items()}
    values = {k: v for k, v in values.items() if v is not False or defaults[k] is True}
    paths = [key for key in PATH_KEYS if isinstance(values.get(key), str)]
    values |= {key: str(Path(values[key]).resolve()) for key in paths}
    return tomli_w.dumps({"format": STUDY_FORMAT, "command": study.kind, **inlined(values)})


def limit_trials(count: int) -> int:
    if count > MAX_TRIALS:
        raise InputError(f"This study has {count:,} trials, over the limit of {MAX_TRIALS:,}.")
    return count


def stop_if_all_failed(records: Sequence[Record]) -> None:
    """Stop a study that has no runs left, or whose runs can't be given equal budgets."""
    for record in records:
        if STOPPED_EARLY in (cause := cause_of(record.error) if record.error else ""):
            raise StudyError(cause)
    if records and all(record.error for record in records):
        raise StudyError(f"Every run failed: {cause_of(records[0].error or '')}")
