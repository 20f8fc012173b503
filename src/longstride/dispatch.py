"""Connect each kind of study to the functions that plan it, read its result and build its report.

A study is one job, such as `tune` or `compare`. Its plan says which trials, or training runs, it
needs. The trials are stored in a run folder. The result and the report are computed from that
folder alone, so reading them never runs a user's code.
"""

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
from longstride.runtime.folder import HEADER, RunFolder, StoredStudy, open_run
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


class StudyKind(NamedTuple):
    """The three functions that implement one kind of study."""

    plan: Callable[[Any, Options], Plan]  # checks the study, and says which trials it needs
    read: Callable[[StoredStudy], Any]  # computes the result from the run folder alone
    page: Callable[[Any, StoredStudy], Page]  # builds the report from the result and the run folder


_KINDS = {
    "tune": StudyKind(tune.plan, tune_result.read, tune_report.page),
    "search": StudyKind(search.plan_search, search_result.read, search_report.page),
    "optimize": StudyKind(search.plan_optimize, search_result.read, search_report.page),
    "train": StudyKind(train.plan, train.read, train.page),
    "compare": StudyKind(compare.plan, compare_result.read, compare_report.page),
    "verdict": StudyKind(verdict.plan, verdict.read, verdict.page),
    "behavior": StudyKind(behavior.plan, behavior_result.read, behavior_report.page),
}


def plan_of(study: Study, options: Options) -> Plan:
    """Check a study's settings and return its plan, without training or writing anything.

    The values of an RL Zoo settings file are filled in first. The plan still keeps the study as the
    user gave it.
    """
    filled = with_settings_file(study) if isinstance(study, EnvironmentStudy) else study
    plan = _KINDS[study.kind].plan(filled, options)
    for config in plan.configs:
        require_torch_for(config)
    return plan if filled is study else dataclasses.replace(plan, study=study)


def run_plan(plan: Plan, options: Options, *, report: bool = True) -> Any:
    """Run a plan's trials and return the study's result.

    The result's warnings are logged, and the report is written unless `report` is false.
    """
    result = carry_out(plan, options, _KINDS[plan.study.kind].read)
    if report:
        write_report(result)
    for warning in result.warnings:
        logger.warning(printable(warning))
    return dataclasses.replace(result, accepted_code=accepted_code())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a study's result from its run folder, without training or running any user's code.

    The study need not have finished, and may still be running. The result then covers the trials so
    far, and its `finished` is false.

    Args:
        path: The run folder, which a study's `out` names and its result keeps as `folder`.

    Returns:
        The same kind of result that the study's own function returns. For a study file with
        stages, the result's `stages` has the result of each part that has begun.

    Example:
        >>> import longstride
        >>> _ = longstride.train("gridworld", learner="q", steps=2000, out="run", progress=False)
        >>> result = longstride.load("run")
        >>> result.subject, result.finished
        ('q on gridworld', True)
    """
    run = open_run(Path(path).expanduser())
    if run.header.kind == "stages":
        return _read_stages(run)
    return _KINDS[choose("kind of study", run.header.kind, _KINDS)].read(run)


def write_report(result: Result) -> None:
    """Write report.html, its figures and the CSV tables into the result's run folder."""
    assert result.folder is not None
    run = open_run(result.folder)
    with run.folder.saving():
        write_all(run, result.gain_rows(), lambda: page_of(result, run))


def page_of(result: Any, run: StoredStudy) -> Page:
    """Return the content of a result's report, as its kind of study builds it."""
    page = _stages_page if run.header.kind == "stages" else _KINDS[run.header.kind].page
    return page(result, run)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StagesResult(Result):
    """The result of a study file with several stages, which holds the result of each begun part.

    A part is a stage, or a stage on one environment, and has a run folder inside the study's.
    """

    stages: dict[str, Any]  # each part's result, by the name of its folder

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


def _read_stages(run: StoredStudy) -> StagesResult:
    """Read the result of a study file with stages, by adding up the parts that have begun."""
    folder, details = run.folder, run.header.details
    begun = [part for part in details["parts"] if (folder.path / part / HEADER).exists()]
    stages = {part: load(folder.path / part) for part in begun}
    unfinished = []
    for part in details["parts"]:
        if part not in stages or not stages[part].finished:
            unfinished.append(part)
        else:
            envs_run = {each.labels.env for each in RunFolder(folder.path / part).asked()}
            envs_planned = details.get("envs", {}).get(part, [])
            unfinished += [f"{part} on {env}" for env in envs_planned if env not in envs_run]
    return StagesResult(
        stages=stages,
        subject=run.header.subject,
        runs=sum(each.runs for each in stages.values()),
        runs_reused=sum(each.runs_reused for each in stages.values()),
        env_steps=sum(each.env_steps for each in stages.values()),
        evaluation_env_steps=sum(each.evaluation_env_steps for each in stages.values()),
        finished=not unfinished,
        warnings=(f"These parts have not finished: {', '.join(unfinished)}.",)
        if unfinished
        else (),
        folder=folder.path,
    )


def _stages_page(result: StagesResult, run: StoredStudy) -> Page:
    """Build the overview page of a study file, with each part's summary and a link to its report.

    The report of a part is written first if it is missing, or if the part has not finished.
    """
    sections = []
    for name, stage in result.stages.items():
        if not stage.finished or not (stage.folder / "report.html").exists():
            write_report(stage)
        text = " ".join([stage.sentence(), *stage.warnings])
        sections.append(Section(name, text, link=f"{name}/report.html"))
    return Page(f"Study: {result.subject}", result.sentence(), result.warnings, sections)
