"""What running a study file takes. The seed, settings and arguments go over every stage's own."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from longstride.inputs import Many
from longstride.studies.settings import EnvArgs, Flag, Study


class StagesStudy(Study):
    """Run a study file, or one of the papers' studies."""

    kind = "stages"

    study: Annotated[
        Path, Flag("STUDY.toml|NAME", "A study file, or a built-in study.", is_argument=True)
    ]
    scale: Annotated[
        float | None, Flag("FRACTION", "Multiplies steps and evaluation episodes.")
    ] = None
    stage: Annotated[Many[str], Flag("NAME", "Only this stage.", is_repeatable=True)] = ()
    env: Annotated[Many[str], Flag("ENV", "Only this environment.", is_repeatable=True)] = ()
    published: Annotated[bool, Flag("", "Skip genetic searches, and use the paper's macros.")] = (
        False
    )
    env_args: EnvArgs = Field(default_factory=dict)
