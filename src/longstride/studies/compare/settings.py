"""What a comparison takes."""

from typing import Annotated, Any

from pydantic import Field

from longstride.inputs import Count, Many, PositiveCount
from longstride.macros.parsing import NO_MACRO
from longstride.studies.settings import ENV_HELP, MACRO_HELP, Flag, TrainingStudy
from longstride.variants import GivenVariant, Repeat


class CompareStudy(TrainingStudy):
    """Give each variant its gain and verdict over a baseline."""

    kind = "compare"

    envs: Annotated[
        Many[Any],
        Field(min_length=1),
        Flag("ENV...", ENV_HELP, is_repeatable=True, is_argument=True),
    ]
    learner: Annotated[
        Many[str], Field(min_length=1), Flag("NAME", "See `longstride list`.", is_repeatable=True)
    ] = ("a2c",)
    macro: Annotated[Any, Flag("MACRO", f"{MACRO_HELP} Each is a variant.", is_repeatable=True)] = (
        None
    )
    repeat: Annotated[
        Many[Repeat], Flag("K", "A variant whose actions last K steps.", is_repeatable=True)
    ] = ()
    explore: Annotated[
        Many[Any], Flag("NAME", "An explorer. The first is the baseline's.", is_repeatable=True)
    ] = ()
    variants: Annotated[
        Many[GivenVariant],
        Flag("FILE|DIR", "A variant file, or the run folder that found one.", "variant", True),
    ] = ()
    seeds: Annotated[PositiveCount, Flag("N", "Seeds of each variant.")] = 5
    episodes: Annotated[
        Count | None, Flag("N", "Episodes to play after training. [default: 100 on goal tasks]")
    ] = None
    threshold: Annotated[float | None, Flag("RETURN", "Count the steps needed to reach this.")] = (
        None
    )

    @property
    def has_macros(self) -> bool:
        macros = [self.macro, *(variant.macro for variant in self.variants)]
        return any(each not in (None, [], NO_MACRO) for each in macros)
