"""What a behaviour study takes."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from longstride.inputs import Many, PositiveCount
from longstride.studies.settings import ENV_HELP, Flag, Macros, TrainingStudy


class BehaviorStudy(TrainingStudy):
    """Analyse how a trained policy behaves under each explorer."""

    kind = "behavior"

    envs: Annotated[
        Many[Any], Flag("[ENV]...", ENV_HELP, is_repeatable=True, is_argument=True)
    ] = ()
    learner: Annotated[str | None, Flag("NAME", "[default: dqn, and q on the small worlds]")] = None
    explore: Annotated[
        Many[Any], Field(min_length=1), Flag("NAME", "To play under.", is_repeatable=True)
    ] = ("monolithic", "switching")
    train_explore: Annotated[Any, Flag("NAME", "To train with. [default: monolithic]")] = None
    macro: Macros = None
    epochs: Annotated[
        Annotated[PositiveCount, Field(le=1000)] | None,
        Flag("N", "Policies to save. [default: 10, and 25 on Atari]"),
    ] = None
    episodes: Annotated[
        Annotated[PositiveCount, Field(le=10**6)] | None,
        Flag("N", "For each epoch and explorer. [default: 100]"),
    ] = None
    traces: Annotated[
        Path | None, Flag("FILE.csv", "Analyse episodes that were logged elsewhere.")
    ] = None
    policy: Annotated[
        Path | None, Flag("FILE.zip", "Analyse an SB3 model. Loading one can run its code.")
    ] = None
    vec_normalize: Annotated[
        Path | None, Flag("FILE.pkl", "The model's statistics. [default: those beside it]")
    ] = None
