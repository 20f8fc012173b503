"""What every study's report has around its own sections."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from longstride.report.effects import effect_sections
from longstride.report.figures import style
from longstride.report.gains import GainRow, write_gain_tables
from longstride.report.page import Page, Section, Table, write_page
from longstride.report.tables import write_trial_tables
from longstride.trials.folder import Header, Run


def write_all(run: Run, gains: Sequence[GainRow], draw: Callable[[], Page]) -> None:
    if run.records:
        write_trial_tables(run.folder.path, run.records)
    write_gain_tables(run.folder.path, gains)
    with style():
        page = draw()
        sections = [*page.sections, *effect_sections(run.decisions.effects), _settings(run.header)]
        title = page.title + _environment_arguments(run.header)
        write_page(dataclasses.replace(page, title=title, sections=sections), run.folder.path)


def _environment_arguments(header: Header) -> str:
    pairs = [f"{key}={value}" for key, value in _flatten(header.study.get("env_args") or {})]
    return f" ({', '.join(pairs)})" if pairs else ""


def _settings(header: Header) -> Section:
    values = {**header.study, **header.details.get("used", {}), "version": header.versions}
    table = Table(["Setting", "Value"], list(_flatten(values)))
    return Section("Settings", "As given, and then as used.", table=table, folded=True)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", str(value)
