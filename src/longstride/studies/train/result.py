"""The result of a single training run."""

import dataclasses

from longstride.report.wording import number
from longstride.studies.result import Result, common_fields
from longstride.trials.folder import Run
from longstride.trials.record import Measures


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    score: float | None
    episodes: int | None
    decisions: int | None
    gradient_steps: int | None
    macro_share: float | None  # of the decisions, as is the explore share
    explore_share: float | None
    steps_per_second: float | None = dataclasses.field(compare=False)  # without start-up

    def sentence(self) -> str:
        if self.score is None:
            return f"The run of {self.subject} has no score{'' if self.finished else ' yet'}."
        return (
            f"The run of {self.subject} scored {number(self.score)} after {self.env_steps:,} "
            f"primitive steps and {self.episodes:,} episodes."
        )


def read(run: Run) -> TrainResult:
    measures = run.records[0].measures if run.records else Measures()
    steps, seconds = measures.env_steps, measures.seconds
    return TrainResult(
        score=measures.score,
        episodes=measures.episodes,
        decisions=measures.decisions,
        gradient_steps=measures.gradient_steps,
        macro_share=measures.macro_share,
        explore_share=measures.explore_share,
        steps_per_second=steps / seconds if steps and seconds else None,
        **common_fields(run),
    )
