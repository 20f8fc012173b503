"""The kinds of study. Each is a package, of which only the settings are imported here:

settings.py   a `Study`, whose fields are its flags, keywords and keys
plan.py       `plan(study, options)` checks it, and gives the trials that it asks for
result.py     `read(run)` gives the result of a run folder
page.py       `page(result, run)` gives its report
"""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal, TypeVar

from longstride.errors import unknown
from longstride.inputs import check
from longstride.studies.behavior.settings import BehaviorStudy
from longstride.studies.compare.settings import CompareStudy
from longstride.studies.search.settings import OptimizeStudy, SearchStudy
from longstride.studies.settings import Options, Study
from longstride.studies.stages.settings import StagesStudy
from longstride.studies.train.settings import TrainStudy
from longstride.studies.tune.settings import TuneStudy
from longstride.studies.verdict.settings import VerdictStudy

# Each of these is a command, and can be a stage in a study file.
COMMANDS: dict[str, type[Study]] = {
    "tune": TuneStudy,
    "search": SearchStudy,
    "train": TrainStudy,
    "compare": CompareStudy,
    "behavior": BehaviorStudy,
}
_KINDS: dict[str, type[Study]] = {
    **COMMANDS,
    "optimize": OptimizeStudy,
    "stages": StagesStudy,
    "verdict": VerdictStudy,
}

S = TypeVar("S", bound=Study)


def module_of(kind: str, name: Literal["plan", "result", "page"]) -> ModuleType:
    if kind not in _KINDS:
        raise unknown("kind of study", kind, _KINDS)
    package = _KINDS[kind].__module__.removesuffix(".settings")
    return importlib.import_module(f"{package}.{name}")


def checked(model: type[S], values: Mapping[str, Any], what: str) -> tuple[S, Options]:
    """A study, and how to run it. None stands for the default. `what` names a value in errors."""
    given = {name: value for name, value in values.items() if value is not None}
    running = {name: given.pop(name) for name in Options.model_fields if name in given}
    return check(model, given, what), check(Options, running, what)
