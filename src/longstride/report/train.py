"""The report of a single training run."""

from collections.abc import Mapping, Sequence
from typing import Any

from longstride.macros.parsing import NO_MACRO
from longstride.report.figures import learning_curve, look, panels
from longstride.report.page import Page, Section, Table
from longstride.results.common import curves_of
from longstride.results.train import TrainResult
from longstride.results.wording import number, percent, train_sentence
from longstride.runs.folder import Entry


def train_page(result: TrainResult, details: Mapping[str, Any], entries: Sequence[Entry]) -> Page:
    sections = []
    if curves_of(entries):
        macro = entries[0].labels["macro"]
        names = ["curve"] if macro == NO_MACRO else ["curve", "macro_curve"]
        figure, axes = panels(len(names))
        for each, name in zip(axes, names, strict=True):
            learning_curve(each, entries, macro, name, **look(1))
        rows = [
            ["Macros", macro],
            ["Decisions", number(result.decisions)],
            ["Decisions that were a macro", percent(result.macro_share)],
            ["Decisions in explore mode", percent(result.explore_share)],
            ["Primitive steps a second", number(result.steps_per_second)],
        ]
        text = "One seed shows no gain. For a verdict, use longstride compare."
        sections.append(Section("Training", text, {"curve": figure}, Table(["", ""], rows)))
    subject = details["subject"]
    return Page(f"Training: {subject}", train_sentence(result, subject), result.warnings, sections)
