"""The plan that checking a study gives: which trials it asks for, and what they will cost."""

import dataclasses
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tomli_w

from longstride.errors import InputError, StudyError
from longstride.learners.training import Training
from longstride.macros.parsing import NO_MACRO, inline_file
from longstride.studies.evidence import with_evidence
from longstride.studies.first_release import as_it_was_run
from longstride.studies.idle import idle_notes
from longstride.studies.registry import module_of
from longstride.studies.settings import Options, Study
from longstride.trials.decisions import Decisions
from longstride.trials.folder import Identity, RunFolder
from longstride.trials.record import Record, cause_of
from longstride.trials.spec import Trial

MAX_TRIALS = 10**6
MACRO_KEYS = ("macro", "start_from")
PATH_KEYS = ("demos", "traces", "policy")
STUDY_FORMAT = 1  # of study files


class Phase(NamedTuple):
    """Runs that are unlike those before or after them, and so are timed apart."""

    name: str
    runs: int


class Forecast(NamedTuple):
    """What a study has come to expect of its cost."""

    text: str
    runs_left: int


class Ahead(NamedTuple):
    """Trials that may be asked for after the next batch. Running them early changes no outcome."""

    trials: list[Trial]


T = TypeVar("T")
# A study yields a batch of trials, and is sent their records. It also yields what it decides.
Course = Generator[list[Trial] | Decisions | Phase | Forecast | Ahead, list[Record], T]


@dataclass(frozen=True)
class Plan:
    """A study that has passed every check. Making one changes nothing on disk."""

    name: str
    study: Study
    identity: Identity
    details: dict[str, Any]  # what its own result and page need to know, beside the trials
    runs: int
    course: Callable[[RunFolder], Course[object]]
    fit_to_pool: Callable[[RunFolder, int], None] = lambda folder, width: None  # before its course
    workload: Sequence[tuple[Training, int]] = ()  # how many trials like each it takes
    evaluation: Sequence[tuple[Training, int]] = ()  # how many episodes it plays after training
    batches: Sequence[int] = ()  # the runs in each, where one batch waits for the last
    in_process: bool = False
    notes: tuple[str, ...] = ()  # warnings for its result
    outputs: Callable[[Any], Mapping[str, str]] = lambda result: {}  # the files that it hands over


def plan_of(
    study: Study, options: Options, adapt: Callable[[Plan], Plan] = lambda plan: plan
) -> Plan:
    """`adapt` makes it a stage's."""

    def plan(version: Study) -> Plan:
        return adapt(module_of(study.kind, "plan").plan(version, options))

    made = as_it_was_run(plan(study), options.out, plan)
    return with_evidence(dataclasses.replace(made, notes=(*made.notes, *idle_notes(made))))


def study_toml(study: Study) -> str:
    """The study file that repeats a study. It holds the macros themselves, and not their files."""

    def inlined(value: Any, key: str = "") -> Any:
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
    if records and all(record.error for record in records):
        raise StudyError(f"Every run failed: {cause_of(records[0].error or '')}")
