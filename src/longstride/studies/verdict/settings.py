"""What a verdict on logged scores takes."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from longstride.studies.settings import Flag, Study


class VerdictStudy(Study):
    """Give gains, verdicts and advice for scores that were logged elsewhere."""

    kind = "verdict"
    options = ("out",)

    scores: Annotated[
        Any,
        Flag(
            "FILE.csv",
            "The columns variant, seed, score and perhaps env; or a column for each variant.",
            is_argument=True,
        ),
    ]
    baseline: Annotated[str, Field(min_length=1), Flag("NAME", "The variant to compare with.")]
    column: Annotated[str, Flag("NAME", "The column that holds the scores.")] = "score"
    seed: int = 0  # nothing is trained, so these two have no flags
    settings: dict[str, Any] = Field(default_factory=dict)

    def plain(self) -> dict[str, Any]:
        file = None if isinstance(self.scores, Mapping) else str(self.scores)
        return {"scores": file, "baseline": self.baseline, "column": self.column}
