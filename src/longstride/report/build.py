"""Write everything that a run folder shows to people."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from longstride.macros.file import FILE_NAME, macros_json
from longstride.report.behavior import behavior_page
from longstride.report.compare import compare_page
from longstride.report.effects import effect_sections
from longstride.report.figures import style
from longstride.report.page import Page, Section, Table, flatten, write_page
from longstride.report.search import search_page
from longstride.report.stages import stages_page
from longstride.report.tables import write_trial_tables
from longstride.report.train import train_page
from longstride.results.loading import read
from longstride.results.search import SearchResult
from longstride.results.stages import StagesResult
from longstride.runs.folder import Entry, RunFolder, write_atomically

_PAGES: dict[str, Callable[..., Page]] = {
    "search": search_page,
    "optimize": search_page,
    "train": train_page,
    "stages": stages_page,
    "behavior": behavior_page,
    "compare": compare_page,
}


def write_report(path: Path) -> Any:
    """Write the page, the figures, the CSV files and any macro found, and return the result."""
    folder = RunFolder(path)
    with folder.saving():
        return _write(folder)


def _write(folder: RunFolder) -> Any:
    path, header, entries = folder.path, folder.header(), folder.entries()
    result = read(folder, entries)
    if isinstance(result, SearchResult) and result.macro:
        origin = header["identity"]["fixed"] | {
            "verdict": result.verdict,
            "gain": result.to_json()["gain"],
        }
        write_atomically(path / FILE_NAME, macros_json([result.macro], origin))
    if isinstance(result, StagesResult):
        for stage in result.stages.values():
            if not stage.finished or not (stage.folder / "report.html").exists():
                write_report(stage.folder)
    else:
        write_trial_tables(path, entries)
    with style():
        write_page(page_of(folder, result, entries), path)
    return result


def page_of(folder: RunFolder, result: Any, entries: Sequence[Entry]) -> Page:
    header = folder.header()
    page = _PAGES[header["kind"]](result, header["details"], entries)
    effects = effect_sections(folder.decisions().get("effects", []))
    return dataclasses.replace(page, sections=[*page.sections, *effects, _settings(header)])


def _settings(header: dict[str, Any]) -> Section:
    values = {**header["study"], **header["details"].get("used", {}), "version": header["versions"]}
    table = Table(["Setting", "Value"], list(flatten(values)))
    return Section("Settings", "As given, and then as used.", table=table, folded=True)
