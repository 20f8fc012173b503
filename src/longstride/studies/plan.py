"""What all studies have in common: their fields, and the plan that checking one gives."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import Field

from longstride import plugins
from longstride.errors import InputError
from longstride.inputs import Count, Model, PositiveCount
from longstride.macros.parsing import NO_MACRO, inline_file
from longstride.runs.identity import Identity
from longstride.runs.runner import Runner
from longstride.runs.trial import Recipe, Trial

MAX_TRIALS = 10**6
MACRO_KEYS = ("macro", "start_from")
PATH_KEYS = ("traces", "policy")
STUDY_FORMAT = 1  # of study files


class Study(Model):
    seed: Annotated[Count, Field(lt=2**63)] = 0
    settings: dict[str, Any] = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        """The study as JSON holds it, with classes and functions by name."""
        return as_plain(dict(self))


class TrainingStudy(Study):
    steps: PositiveCount | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)
    scale: Annotated[float, Field(gt=0)] = 1.0  # of step counts and evaluation episodes

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale)) if count else 0


@dataclass(frozen=True)
class Plan:
    """A study that has passed every check. Making one changes nothing on disk."""

    kind: str
    name: str
    study: Study
    identity: Identity
    details: dict[str, Any]  # what the result and the report need to know, beside the trials
    runs: int
    workload: Sequence[tuple[Recipe, int]]  # how many trials of each recipe it takes
    conduct: Callable[[Runner], object]
    evaluation: Sequence[tuple[Recipe, int]] = ()  # how many episodes it plays after training
    batches: Sequence[int] = ()  # the runs in each, where one batch waits for the last
    in_process: bool = False


def study_toml(plan: Plan) -> str:
    """The study file that repeats a plan. It holds the macros themselves, and not their files."""

    def inlined(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            is_macros = key in MACRO_KEYS
            return {
                k: inlined(v, key if is_macros else k) for k, v in value.items() if v is not None
            }
        if isinstance(value, list):
            return [inlined(NO_MACRO if each is None else each, key) for each in value]
        return inline_file(value) if key in MACRO_KEYS and isinstance(value, str) else value

    given = plan.study.model_fields_set
    values = {k: v for k, v in plan.study.plain().items() if k in given or "traces" not in given}
    values = {key: value for key, value in values.items() if value not in ([], {})}
    values |= {key: str(Path(values[key]).resolve()) for key in PATH_KEYS if values.get(key)}
    return tomli_w.dumps({"format": STUDY_FORMAT, "command": plan.kind, **inlined(values)})


def limit_trials(count: int) -> int:
    if count > MAX_TRIALS:
        raise InputError(f"This study has {count:,} trials, over the limit of {MAX_TRIALS:,}.")
    return count


def as_plain(value: Any) -> Any:
    def stand_in(item: Any) -> Any:
        if callable(item):
            return plugins.name_of(item)
        return item.tolist() if hasattr(item, "tolist") else str(item)

    return json.loads(json.dumps(value, default=stand_in))


def labelled(trial: Trial, role: str, **more: Any) -> tuple[Trial, dict[str, Any]]:
    """A request for a trial, with the labels that name it in results and reports."""
    recipe = trial.recipe
    return trial, {
        "role": role,
        "env": recipe.env.name,
        "learner": recipe.learner,
        "macro": recipe.name(trial.macros),
        "explore": trial.explorer[0] if trial.explorer else None,
        "seed": trial.seed,
        "metric": recipe.settings.score,
        "steps": recipe.steps,
        "step_unit": recipe.settings.step_unit,
        "learning_starts": getattr(recipe.settings, "learning_starts", 0),
        **more,
    }
