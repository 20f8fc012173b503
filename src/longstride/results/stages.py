"""The result of a study file with stages: the result of each part that has begun."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from longstride.results.common import Result
from longstride.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagesResult(Result):
    stages: dict[str, Any]  # by their folders' names

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"stages": {k: v.to_json() for k, v in self.stages.items()}}


def stages_result(folder: RunFolder, stages: Mapping[str, Result]) -> StagesResult:
    details = folder.header()["details"]
    waiting = []
    for part in details["parts"]:
        if part not in stages or not stages[part].finished:
            waiting.append(part)
        else:
            run = {line.get("env") for line in RunFolder(folder.path / part).plan()}
            asked = details.get("envs", {}).get(part, [])
            waiting += [f"{part} on {env}" for env in asked if env not in run]
    return StagesResult(
        stages=dict(stages),
        runs=sum(each.runs for each in stages.values()),
        runs_reused=sum(each.runs_reused for each in stages.values()),
        env_steps=sum(each.env_steps for each in stages.values()),
        finished=not waiting,
        warnings=(f"These parts have not finished: {', '.join(waiting)}.",) if waiting else (),
        folder=folder.path,
    )
