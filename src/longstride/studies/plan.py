"""A study's plan: the trials that it will ask for, their cost, and what they depend on.

The core of a plan is its procedure, a generator that yields batches of trials and is sent their
records. It only decides what to run, and `launch.py` does the running.
"""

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
MACRO_KEYS = ("macro", "start_from")  # the settings whose values are macros
# The settings whose values may be paths.
PATH_KEYS = ("demos", "traces", "policy", "vec_normalize", "settings_file", "continue_from")
STUDY_FORMAT = 1  # the format version of study files
_EMULATORS = {"atari": ["ale_py"], "doom": ["vizdoom"]}


class Ahead(NamedTuple):
    """Trials that a study may ask for after its next batch, which idle workers can start early.

    Running them early changes no outcome.
    """

    trials: list[Trial]


T = TypeVar("T")
# A study yields a batch of trials, and is sent their records. It also yields what it decides,
# the phase that it enters, and the agent to film once it has finished.
Procedure = Generator[list[Trial] | Decisions | Phase | Ahead | FilmSpec, list[Record], T]


@dataclass(frozen=True)
class Plan:
    """A study that has passed every check and is ready to run. Making one writes no files."""

    name: str
    study: Study
    identity: Identity
    details: dict[str, Any]  # what the study's result and report need to know beside the trials
    runs: int  # the number of trials that the study expects to ask for
    procedure: Callable[[RunFolder], Procedure[object]]
    # For estimates of cost: typical runs, each with the number of trials that are like it.
    workload: Sequence[tuple[RunConfig, int]] = ()
    # Runs, each with the number of episodes that are played after training.
    evaluation: Sequence[tuple[RunConfig, int]] = ()
    batches: Sequence[int] = ()  # the size of each batch, where batches must run one after another
    seconds: float = math.inf  # the study's time limit
    in_process: bool = False  # whether trials run in the calling process, and not in workers
    notes: tuple[str, ...] = ()  # warnings to add to the result
    # A function from the result to the files to write for the user, by name.
    outputs: Callable[[Any], Mapping[str, str]] = lambda result: {}
    # The user's code that trials depend on, apart from environments and settings.
    code: Mapping[str, UserCode] = field(default_factory=dict)

    @property
    def configs(self) -> list[RunConfig]:
        """The configurations of all the runs in `workload` and `evaluation`."""
        return [config for config, _ in [*self.workload, *self.evaluation]]

    @functools.cached_property
    def inputs(self) -> Inputs:
        """Digests of the code, packages and data that the trials are known to depend on.

        The files that a trial reads are added to these as it runs.
        """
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
        """The user's code by name: `code`, and the networks, schedules and triggers in settings."""
        tables = [
            dict(each)
            for config in self.configs
            for each in (config.settings, config.explorer)
            if each
        ]
        named = {plugins.name_of(code): code for table in tables for code in code_in(table)}
        return {**self.code, **{name: UserCode(code) for name, code in named.items()}}

    @property
    def claim(self) -> Claim:
        """What a run folder must match for this study to use it. `--unchecked` omits the inputs."""
        return Claim(
            self.identity, None if getattr(self.study, "unchecked", False) else self.inputs
        )

    def forget_side_effects(self) -> None:
        """Record that changes which the user's code made to itself don't make its trials stale."""
        for code in {*self.all_code.values(), *(each.env.code for each in self.configs)}:
            code.forget_side_effects()


def _packages_of(config: RunConfig) -> Iterator[str]:
    """Yield the packages, beyond NumPy and Gymnasium, whose versions can change a run's outcome."""
    yield from _EMULATORS.get(config.env.family, ())
    if config.env.is_envpool:
        yield "envpool"
    if config.uses_torch:
        yield "torch"
    if config.settings.library == "longstride" and config.settings.has_network:
        yield from ("numba", "scipy")
    if extra := learner_kind(config.learner).extra:
        yield from ("stable_baselines3", extra[1])


def code_in(settings: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the classes and functions among the values of nested settings."""
    for value in settings.values():
        if isinstance(value, Mapping):
            yield from code_in(value)
        elif callable(value):
            yield value


def study_toml(study: Study) -> str:
    """Return the text of a TOML study file that repeats this study.

    Macro files are replaced by their macros, and other paths are made absolute.
    """

    def inlined(value: Any, key: str = "") -> Any:
        if key in ("settings", "env_args", "wrappers"):  # Their keys are the user's, not ours.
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
    # A study of logged traces trains nothing, so it states only what the user gave.
    values = {k: v for k, v in study.plain().items() if k in given or "traces" not in given}
    values |= {key: value for key, value in exact_fields(study).items() if key in values}
    values = {key: value for key, value in values.items() if value not in ([], {})}
    defaults = {key: field.default for key, field in type(study).model_fields.items()}
    values = {k: v for k, v in values.items() if v is not False or defaults[k] is True}
    paths = [key for key in PATH_KEYS if isinstance(values.get(key), str)]
    values |= {key: str(Path(values[key]).resolve()) for key in paths}
    return tomli_w.dumps({"format": STUDY_FORMAT, "command": study.kind, **inlined(values)})


def limit_trials(count: int) -> int:
    """Return `count`, or raise an InputError if it is more trials than a study may have."""
    if count > MAX_TRIALS:
        raise InputError(f"This study has {count:,} trials, over the limit of {MAX_TRIALS:,}.")
    return count


def stop_if_all_failed(records: Sequence[Record]) -> None:
    """Raise a StudyError if every one of these runs failed.

    It is also raised if the user's own trainer stopped before its budget in any run, since the runs
    could then not be compared fairly.
    """
    for record in records:
        if STOPPED_EARLY in (cause := cause_of(record.error) if record.error else ""):
            raise StudyError(cause)
    if records and all(record.error for record in records):
        raise StudyError(f"Every run failed: {cause_of(records[0].error or '')}")
