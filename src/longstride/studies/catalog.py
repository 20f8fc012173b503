"""The kinds of study. Flags, Python arguments and study files all arrive here as plain values."""

from collections.abc import Callable, Mapping
from typing import Any

from longstride.inputs import check
from longstride.studies.behavior import BehaviorStudy, plan_behavior
from longstride.studies.compare import CompareStudy, plan_compare
from longstride.studies.launch import Options
from longstride.studies.plan import Plan, Study
from longstride.studies.search import OptimizeStudy, SearchStudy, plan_optimize, plan_search
from longstride.studies.train import TrainStudy, plan_train

KINDS: dict[str, tuple[type[Study], Callable[[Any, Options], Plan]]] = {
    "search": (SearchStudy, plan_search),
    "optimize": (OptimizeStudy, plan_optimize),
    "compare": (CompareStudy, plan_compare),
    "behavior": (BehaviorStudy, plan_behavior),
    "train": (TrainStudy, plan_train),
}


def prepare(kind: str, values: Mapping[str, Any], what: str) -> tuple[Plan, Options]:
    """Check a study and how to run it. None stands for the default. `what` names a value."""
    given = {name: value for name, value in values.items() if value is not None}
    running = {name: given.pop(name) for name in Options.model_fields if name in given}
    model, plan = KINDS[kind]
    study, options = check(model, given, what), check(Options, running, what)
    return plan(study, options), options
