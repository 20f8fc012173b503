"""The result of a study file with stages: the result of each part that has begun."""

import dataclasses
from typing import Any

from longstride.studies.advised import AdvisedResult
from longstride.studies.loading import load
from longstride.studies.result import Result
from longstride.trials.folder import HEADER, Run, RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagesResult(Result):
    stages: dict[str, Any]  # by their folders' names

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"stages": {k: v.to_json() for k, v in self.stages.items()}}

    def sentence(self) -> str:
        return f"{self.subject} has {self.runs:,} runs, with {self.env_steps:,} steps of training."

    def lines(self) -> list[str]:
        lines = []
        for name, stage in self.stages.items():
            lines.append(f"{name}: {stage.sentence()}")
            if isinstance(stage, AdvisedResult) and stage.reason:
                lines.append(f"  {stage.reason}")
        return [*lines, self.sentence()]


def read(run: Run) -> StagesResult:
    folder, details = run.folder, run.header.details
    begun = [part for part in details["parts"] if (folder.path / part / HEADER).exists()]
    stages = {part: load(folder.path / part) for part in begun}
    waiting = []
    for part in details["parts"]:
        if part not in stages or not stages[part].finished:
            waiting.append(part)
        else:
            done = {each.labels.env for each in RunFolder(folder.path / part).asked()}
            asked = details.get("envs", {}).get(part, [])
            waiting += [f"{part} on {env}" for env in asked if env not in done]
    return StagesResult(
        stages=stages,
        subject=run.header.subject,
        runs=sum(each.runs for each in stages.values()),
        runs_reused=sum(each.runs_reused for each in stages.values()),
        env_steps=sum(each.env_steps for each in stages.values()),
        finished=not waiting,
        warnings=(f"These parts have not finished: {', '.join(waiting)}.",) if waiting else (),
        folder=folder.path,
    )
