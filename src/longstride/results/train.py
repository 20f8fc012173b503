"""The result of a single training run."""

import dataclasses
from collections.abc import Sequence

from longstride.results.common import Result, tally, trial_warnings
from longstride.runs.folder import Entry, RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    score: float | None
    episodes: int | None
    decisions: int | None
    macro_share: float | None  # of the decisions, as is the explore share
    explore_share: float | None
    steps_per_second: float | None = dataclasses.field(compare=False)  # without start-up


def train_result(folder: RunFolder, entries: Sequence[Entry]) -> TrainResult:
    result = (entries[0].result if entries else None) or {}
    finished = folder.decisions().get("finished", False)
    return TrainResult(
        score=result.get("score"),
        episodes=result.get("episodes"),
        decisions=result.get("decisions"),
        macro_share=result.get("macro_share"),
        explore_share=result.get("explore_share"),
        steps_per_second=result["env_steps"] / result["seconds"] if result else None,
        finished=finished,
        warnings=tuple(trial_warnings(entries, finished)),
        folder=folder.path,
        **tally(entries),
    )
