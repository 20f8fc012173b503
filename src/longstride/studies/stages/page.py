"""The front page of a study with stages, each of which has a report of its own."""

from longstride.report.page import Page, Section
from longstride.studies.loading import write_report
from longstride.studies.stages.result import StagesResult
from longstride.trials.folder import Run


def page(result: StagesResult, run: Run) -> Page:
    sections = []
    for name, stage in result.stages.items():
        if not stage.finished or not (stage.folder / "report.html").exists():
            write_report(stage)
        text = " ".join([stage.sentence(), *stage.warnings])
        sections.append(Section(name, text, link=f"{name}/report.html"))
    return Page(f"Study: {result.subject}", result.sentence(), result.warnings, sections)
