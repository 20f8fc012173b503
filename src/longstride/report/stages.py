"""The front page of a study with stages, each of which has a report of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from longstride.report.page import Page, Section
from longstride.results.stages import StagesResult
from longstride.results.wording import sentence
from longstride.runs.folder import Entry


def stages_page(result: StagesResult, details: Mapping[str, Any], entries: Sequence[Entry]) -> Page:
    sections = [
        Section(name, " ".join([sentence(each), *each.warnings]), link=f"{name}/report.html")
        for name, each in result.stages.items()
    ]
    return Page(f"Study: {details['subject']}", sentence(result), result.warnings, sections)
