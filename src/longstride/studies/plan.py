"""What all studies have in common: their fields, and the plan that checking one gives."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from longstride import plugins
from longstride.errors import InputError
from longstride.inputs import Count, Model, PositiveCount
from longstride.runs.identity import Identity
from longstride.runs.runner import Runner
from longstride.runs.trial import Recipe, Trial

MAX_TRIALS = 10**6


class Study(Model):
    seed: Annotated[Count, Field(lt=2**63)] = 0
    settings: dict[str, Any] = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        """The study as JSON holds it, with classes and functions by name."""
        return as_plain(dict(self))


class TrainingStudy(Study):
    steps: PositiveCount | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)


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
    in_process: bool = False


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
