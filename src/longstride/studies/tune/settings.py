"""What `tune` takes."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from longstride.inputs import PositiveCount, Seconds
from longstride.studies.settings import RESCALE_HELP, Confirm, Env, Flag, Learner, TrainingStudy

DEFAULT_BUDGET = 40


def _none_if_auto(value: object) -> object:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _listed(value: Any) -> Any:
    """A file's path, or lists that JSON can hold."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    try:
        return [[a.item() if hasattr(a, "item") else a for a in episode] for episode in value]
    except (TypeError, ValueError):
        raise ValueError("Give a trace file, or a list of actions for each episode") from None


class TuneStudy(TrainingStudy):
    """Find what makes an agent learn faster, and confirm it on fresh seeds."""

    kind = "tune"

    env: Env
    learner: Learner = "ppo"
    steps: Annotated[
        PositiveCount | None,
        BeforeValidator(_none_if_auto),
        Flag("COUNT|auto", "Steps of each run. [default: auto, by a pilot]"),
    ] = None
    budget: Annotated[
        Annotated[PositiveCount, Field(ge=2)] | None,
        Flag("RUNS", f"Runs' worth of steps before the confirmation. [default: {DEFAULT_BUDGET}]"),
    ] = None
    time: Annotated[
        Seconds | None, Flag("TIME", "Wall time for all of it, such as 90s, 10m or 1.5h.")
    ] = None
    demos: Annotated[
        Any, BeforeValidator(_listed), Flag("FILE.csv", "Good episodes to mine macros from.")
    ] = None
    confirm: Confirm = "auto"
    rescale: Annotated[bool, Flag("", RESCALE_HELP)] = True

    @property
    def has_macros(self) -> bool:
        """A learner that can keep a Box does so, unless it is given a codebook."""
        return False
