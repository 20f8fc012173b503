"""The report of a comparison.

Several functions take `series`, which maps each variant's name to the index of its line style, so
that a variant has the same colour in every figure.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from matplotlib.figure import Figure

from longstride.experiments.compare.result import CompareResult
from longstride.experiments.compare.rows import Aggregate, Comparison, grid_of, place_of
from longstride.report.durations import duration_sections
from longstride.report.figures import (
    learning_curve,
    legend,
    line_style,
    panels,
    seed_scores,
    short,
    wrapped,
)
from longstride.report.glossary import score_in_words
from longstride.report.page import Page, Section, Table
from longstride.report.wording import (
    MISSING,
    brief,
    interval,
    number,
    percent,
)
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Record, curves_of
from longstride.stats.intervals import without_none
from longstride.stats.verdicts import Scores

_MOST_PANELS = 24
_MOST_ROWS = 40


def page(result: CompareResult, run: StoredStudy) -> Page:
    """Build the report of a comparison, with each section for which the result has data."""
    records, details = run.records, run.header.details
    rows, sections = result.results, []
    series = {name: i for i, name in enumerate(dict.fromkeys(row.variant for row in rows))}
    if len({(row.env, row.learner) for row in rows}) > 1:
        sections.append(_matrix(rows))
    if curves_of(records):
        sections.append(_curves(records, series))
    if rows:
        sections.append(_scores(rows, series, result.metric))
    places = grid_of(records).items()
    sections += duration_sections(
        {
            f"{name}, {place_of(*place)}": runs
            for place, variants in places
            for name, runs in variants.items()
        }
    )
    exploring = [row for row in rows if row.explore]
    if any(row.greedy_gain for row in exploring):
        sections.append(_greedy(exploring))
    if with_threshold := [row for row in rows if row.threshold is not None]:
        sections.append(_thresholds(with_threshold))
    if evaluated := [row for row in rows if row.evaluation_steps.mean is not None]:
        sections.append(
            _evaluation(evaluated, all(r.env in details["goal_tasks"] for r in evaluated))
        )
    if result.aggregate:
        sections.append(_aggregate(result.aggregate, series))
    title = f"Comparison: {result.subject}"
    verdict = "helps" if result.advice == "use" else None
    advice = brief(result.reason), result.command()
    return Page(title, brief(result.sentence()), result.warnings, sections, verdict, *advice)


def _matrix(rows: Sequence[Comparison]) -> Section:
    """Return the section that tabulates each variant's verdicts by environment and learner."""
    learners = list(dict.fromkeys(row.learner for row in rows))
    cells: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        if row.gain:
            text = f"{row.verdict}: {interval(row.gain, signed=True)}"
            cells[row.variant][row.env][row.learner] = text
    lines: list[Sequence[str]] = []
    for variant, envs in cells.items():
        lines.append(variant)
        lines += [[env, *(by.get(name, "") for name in learners)] for env, by in envs.items()]
    return Section(
        "Reuse and transfer",
        "Read across for reuse by other learners, and down for transfer to other tasks. Each cell "
        "has the corrected verdict, and the gain with its own 95% interval.",
        table=Table(["Environment", *learners], lines),
    )


def _curves(records: Sequence[Record], series: Mapping[str, int]) -> Section:
    """Return the section with the learning curves, in a panel for each learner and task."""
    grid = grid_of(records)
    learners = len({learner for _, learner in grid})
    figure, axes = panels(len(grid), columns=min(learners, 4) if learners > 1 else 2, height=2.5)
    for panel, ((env, learner), variants) in zip(axes, grid.items(), strict=True):
        panel.set_title(wrapped(place_of(env, learner)))
        for variant, group in variants.items():
            learning_curve(panel, group, variant, **line_style(series[variant]))
    legend(figure)
    return Section("Learning curves", "Means over seeds, with 95% t intervals.", {"curves": figure})


def _seeds(rows: Sequence[Comparison], series: Mapping[str, int]) -> Figure:
    """Plot the score of every seed of each variant, in a panel for each learner and task."""
    places: dict[str, dict[str, Scores]] = defaultdict(dict)
    for row in rows:
        places[place_of(row.env, row.learner)][row.variant] = row.scores
    shown = list(places.items())[:_MOST_PANELS]
    tallest = min(_MOST_ROWS, max(len(scores) for _, scores in shown))
    figure, axes = panels(len(shown), columns=2, height=0.45 * tallest + 0.6)
    for panel, (place, scores) in zip(axes, shown, strict=True):
        panel.set_title(wrapped(place))
        seed_scores(panel, dict(list(scores.items())[:_MOST_ROWS]), series)
    return figure


def _scores(rows: Sequence[Comparison], series: Mapping[str, int], metric: str) -> Section:
    """Return the section with the main table: each variant's score, gain, verdict and advice."""
    repeats_score = all(row.deployed_return.mean in (None, row.score.mean) for row in rows)
    columns = [
        "Seeds scored",
        "Score",
        "Gain",
        "Verdict",
        "Deployed return",
        "Speed-up",
        "Advice",
        "Macro share",
        "Explore share",
        "Gradient steps",
    ]
    lines = [
        [
            f"{len(without_none(row.scores))} of {len(row.scores)}",
            interval(row.score),
            interval(row.gain, signed=True) if row.gain else "",
            row.verdict_text(),
            "" if repeats_score else interval(row.deployed_return),
            interval(row.speedup) if row.speedup else "",
            row.advice or "",
            percent(row.macro_share) if row.macro else "",
            percent(row.explore_share) if row.explore else "",
            number(row.gradient_steps) if row.gradient_steps else "",
        ]
        for row in rows
    ]
    return Section(
        "Scores and verdicts",
        f"{score_in_words(metric)} Gains have Welch's 95% interval. Verdicts are Holm-corrected "
        "over the whole study, with the uncorrected one beside any that it changes. Shares are of "
        "the decisions in training.",
        {"scores": _seeds(rows, series)},
        _by_variant(rows, columns, lines),
    )


def _greedy(rows: Sequence[Comparison]) -> Section:
    """Return the section that compares what the trained policies earn without exploring."""
    lines = [
        [
            interval(row.greedy_return),
            interval(row.greedy_gain, signed=True) if row.greedy_gain else "",
            row.greedy_verdict or "",
        ]
        for row in rows
    ]
    return Section(
        "The greedy policy",
        "A training score includes the cost of exploring, so an explorer can raise it by merely "
        "exploring less. The advice on explorers rests on what the policy earns after training, "
        "without exploring.",
        table=_by_variant(rows, ["Return", "Gain", "Verdict"], lines),
    )


def _thresholds(rows: Sequence[Comparison]) -> Section:
    """Return the section on how many steps each variant took to reach the threshold score."""
    lines = [
        [
            number(row.threshold),
            f"{len(without_none(row.steps_to_threshold))} of {len(row.steps_to_threshold)}",
            number(row.median_steps_to_threshold),
        ]
        for row in rows
    ]
    return Section(
        "Steps to reach a threshold",
        "Unless --threshold sets it, the threshold is halfway from where the runs start to where "
        "the best variant ends. There is a median only if most seeds got there.",
        table=_by_variant(rows, ["Threshold", "Seeds that reached it", "Median steps"], lines),
    )


def _evaluation(rows: Sequence[Comparison], has_goal: bool) -> Section:
    """Return the section on the length of each variant's episodes after training."""
    baselines = {(r.env, r.learner): r.evaluation_steps.mean for r in rows if r.gain is None}
    lines = []
    for row in rows:
        steps, before = row.evaluation_steps.mean, baselines.get((row.env, row.learner))
        change = percent(steps / before - 1, signed=True) if steps and before else MISSING
        share = percent(row.evaluation_terminated)
        lines.append([interval(row.evaluation_steps), change if row.gain else "", share])
    return Section(
        "Steps to the goal" if has_goal else "Steps an episode",
        "Primitive steps an episode, played after training on new seeds, as in the macro paper's "
        "Table S6. An episode that times out counts with its whole length.",
        table=_by_variant(
            rows, ["Steps", "Change", "Reached the goal" if has_goal else "Ended"], lines
        ),
    )


def _aggregate(rows: Sequence[Aggregate], series: Mapping[str, int]) -> Section:
    """Return the section with each variant's interquartile mean score across tasks."""
    figure, [axes] = panels(height=0.3 * len(rows) + 0.4)
    for y, row in enumerate(rows):
        mean, low, high = np.array(dataclasses.astuple(row.interquartile_mean), dtype=float)
        colour = line_style(series[row.variant])["color"] if row.variant in series else "black"
        axes.plot([low, high], [y, y], color=colour, linewidth=6, alpha=0.4)
        axes.plot([mean], [y], "o", color=colour)
    names = [f"{row.learner}: {row.variant}".removeprefix(": ") for row in rows]
    axes.set_yticks(range(len(rows)), [short(name) for name in names])
    axes.set(xlabel="normalised score", ylim=(len(rows) - 0.5, -0.5))
    lines = [[name, interval(r.interquartile_mean)] for name, r in zip(names, rows, strict=True)]
    return Section(
        "Across tasks",
        "The interquartile mean over all tasks and seeds, where each task's worst run is 0 and "
        "its best is 1. The interval is a stratified bootstrap's, and with few seeds too narrow.",
        {"aggregate": figure},
        Table(["Variant", "Interquartile mean"], lines),
    )


def _by_variant(
    rows: Sequence[Comparison], columns: Sequence[str], lines: Sequence[Sequence[str]]
) -> Table:
    """Return a table with a line for each variant, under a heading for each learner and task.

    `lines` has the cells of each of `rows`. Columns that are empty throughout are left out.
    """
    is_used = [any(cells) for cells in zip(*lines, strict=True)]
    body: list[Sequence[str]] = []
    for row, line in zip(rows, lines, strict=True):
        if row.gain is None and (place := place_of(row.env, row.learner)):
            body.append(place)
        body.append([row.variant, *compress(line, is_used)])
    return Table(["Variant", *compress(columns, is_used)], body)
