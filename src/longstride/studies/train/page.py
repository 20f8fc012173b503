"""The report of a single training run."""

from longstride.macros.parsing import NO_MACRO
from longstride.report.figures import learning_curve, look, panels
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number, percent
from longstride.studies.train.result import TrainResult
from longstride.trials.folder import Run
from longstride.trials.record import curves_of


def page(result: TrainResult, run: Run) -> Page:
    records, sections = run.records, []
    if curves_of(records):
        macro = records[0].labels.macro
        names = ["curve"] if macro == NO_MACRO else ["curve", "macro_curve"]
        figure, axes = panels(len(names))
        for each, name in zip(axes, names, strict=True):
            learning_curve(each, records, macro, name, **look(1))
        rows = [
            ["Macros", macro],
            ["Repeat", str(records[0].labels.repeat)],
            ["Decisions", number(result.decisions)],
            ["Gradient steps", number(result.gradient_steps)],
            ["Decisions that were a macro", percent(result.macro_share)],
            ["Decisions in explore mode", percent(result.explore_share)],
            ["Primitive steps a second", number(result.steps_per_second)],
        ]
        text = "One seed shows no gain. For a verdict, use longstride compare."
        sections.append(Section("Training", text, {"curve": figure}, Table(["", ""], rows)))
    return Page(f"Training: {result.subject}", result.sentence(), result.warnings, sections)
