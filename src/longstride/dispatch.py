"""Find the plan, result and report of each kind of study. Reading one runs no user's code."""

import dataclasses
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from longstride.errors import choose, printable
from longstride.experiments import train, verdict
from longstride.experiments.behavior import report as behavior_report
from longstride.experiments.behavior import result as behavior_result
from longstride.experiments.behavior import study as behavior
from longstride.experiments.compare import report as compare_report
from longstride.experiments.compare import result as compare_result
from longstride.experiments.compare import study as compare
from longstride.experiments.search import report as search_report
from longstride.experiments.search import result as search_result
from longstride.experiments.search import study as search
from longstride.report.frame import write_all
from longstride.report.page import Page, Section
from longstride.runtime.devices import require_torch_for
from longstride.runtime.folder import HEADER, Run, RunFolder, open_run
from longstride.studies.launch import carry_out
from longstride.studies.plan import Plan
from longstride.studies.result import AdvisedResult, Result
from longstride.studies.settings import EnvironmentStudy, Options, Study
from longstride.studies.settings_file import with_settings_file
from longstride.trust import accepted_code
from longstride.tuning import report as tune_report
from longstride.tuning import result as tune_result
from longstride.tuning import study as tune

logger = logging.getLogger(__name__)


class Kind(NamedTuple):
    plan: Callable[[Any, Options], Plan]  # checks a study, and says which trials it asks for
    read: Callable[[Run], Any]  # gives its result, from the run folder alone
    page: Callable[[Any, Run], Page]  # gives the sections of its report


_KINDS = {
    "tune": Kind(tune.plan, tune_result.read, tune_report.page),
    "search": Kind(search.plan_search, search_result.read, search_report.page),
    "optimize": Kind(search.plan_optimize, search_result.read, search_report.page),
    "train": Kind(train.plan, train.read, train.page),
    "compare": Kind(compare.plan, compare_result.read, compare_report.page),
    "verdict": Kind(verdict.plan, verdict.read, verdict.page),
    "behavior": Kind(behavior.plan, behavior_result.read, behavior_report.page),
}


def plan_of(study: Study, options: Options) -> Plan:
    filled = with_settings_file(study) if isinstance(study, EnvironmentStudy) else study
    plan = _KINDS[study.kind].plan(filled, options)
    for config in plan.configs:
        require_torch_for(config)
    return plan if filled is study else dataclasses.replace(plan, study=study)


def conduct(plan: Plan, options: Options, *, report: bool = True) -> Any:
    """Run a plan, write its report, and log its warnings."""
    result = carry_out(plan, options, _KINDS[plan.study.kind].read)
    if report:
        write_report(result)
    for warning in result.warnings:
        logger.warning(printable(warning))
    return dataclasses.replace(result, accepted_code=accepted_code())


def load(path: str | os.PathLike[str]) -> Any:
    """Return the result of the study in a run folder, as far as it has got."""
    run = open_run(Path(path).expanduser())
    if run.header.kind == "stages":
        return _read_stages(run)
    return _KINDS[choose("kind of study", run.header.kind, _KINDS)].read(run)


def write_report(result: Result) -> None:
    """Write the page, the figures and the tables into the result's folder."""
    assert result.folder is not None
    run = open_run(result.folder)
    with run.folder.saving():
        write_all(run, result.gain_rows(), lambda: page_of(result, run))


def page_of(result: Any, run: Run) -> Page:
    page = _stages_page if run.header.kind == "stages" else _KINDS[run.header.kind].page
    return page(result, run)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagesResult(Result):
    """The result of a study file with stages: that of each part which has begun."""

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


def _read_stages(run: Run) -> StagesResult:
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
        evaluation_env_steps=sum(each.evaluation_env_steps for each in stages.values()),
        finished=not waiting,
        warnings=(f"These parts have not finished: {', '.join(waiting)}.",) if waiting else (),
        folder=folder.path,
    )


def _stages_page(result: StagesResult, run: Run) -> Page:
    sections = []
    for name, stage in result.stages.items():
        if not stage.finished or not (stage.folder / "report.html").exists():
            write_report(stage)
        text = " ".join([stage.sentence(), *stage.warnings])
        sections.append(Section(name, text, link=f"{name}/report.html"))
    return Page(f"Study: {result.subject}", result.sentence(), result.warnings, sections)
