"""The report of a search."""

from collections import defaultdict
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import MaxNLocator

from longstride.experiments.search.result import Generation, SearchResult, generations
from longstride.macros.parsing import NO_MACRO, format_macros
from longstride.report.figures import COLOURS, learning_curve, legend, line_style, panels
from longstride.report.frame import confirmation_section
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number, percent
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Record, curves_of, scores_of, with_role
from longstride.stats.intervals import mean_interval
from longstride.studies.result import diagnose_length

_MOST_CANDIDATES = 100  # the most macros that the table lists
_MOST_CURVES = 4  # the most generations whose learning curves are drawn


def page(result: SearchResult, run: StoredStudy) -> Page:
    """Build the report of a search: the confirmation, the generations and the candidates."""
    records, retained = run.records, run.header.details["retained"]
    runs = [each for each in with_role(records, "search") if each.status != "pending"]
    confirming, baseline = with_role(records, "confirm"), with_role(records, "baseline")
    sections = []
    if confirming:
        sections.append(confirmation_section({"no macro": baseline, result.name: confirming}))
    winning = [each for each in runs if tuple(each.labels.indices) == result.indices]
    if curves_of(confirming or winning):
        sections.append(_macro_use(confirming or winning))
    if runs:
        sections.append(_generations(generations(runs, retained, result.indices), runs))
        sections.append(_candidates(runs, result, baseline))
    title = f"Macro search: {result.subject}"
    advice = result.reason, result.command()
    return Page(title, result.sentence(), result.warnings, sections, result.verdict, *advice)


def _macro_use(records: Sequence[Record]) -> Section:
    """Return the section that plots how often the agent chose the winning macro in training."""
    figure, [axes] = panels(height=2.2)
    learning_curve(axes, records, "chosen macro", "macro_curve", **line_style(1))
    share = mean_interval(record.measures.macro_share for record in records)
    text = f"The chosen macro made up {percent(share.mean)} of the agent's decisions in training."
    return Section("How often the agent used the macro", text, {"macro-use": figure})


def _generations(rows: Sequence[Generation], runs: Sequence[Record]) -> Section:
    """Return the section with each generation's fitness, and the curves of a few generations."""
    # If nothing was learnt, a change in fitness only reflects picking the luckiest runs.
    is_noise = diagnose_length([runs]) == "too short"
    figures = {}
    if curves_of(rows[-1].retained):
        figure, [axes] = panels()
        shown = np.unique(np.linspace(0, len(rows) - 1, _MOST_CURVES).round().astype(int))
        for i, shade in zip(shown, np.linspace(0.85, 0.1, len(shown)), strict=True):
            colour = mpl.colormaps["viridis"](shade)
            learning_curve(axes, rows[i].retained, f"generation {i}", color=colour)
        legend(figure)
        figures["generations"] = figure
    cells = [
        [
            i,
            row.runs,
            number(row.fitness),
            percent(None if is_noise else row.change, signed=True),
            "*" if row.has_winner else "",
        ]
        for i, row in enumerate(rows)
    ]
    return Section(
        "By generation",
        f"A generation is one batch of the search. Its fitness is the mean score of the best "
        f"{len(rows[-1].retained)} runs so far. These runs were picked for their scores, so the "
        "rise overstates what the macros do. The star marks the chosen macro's best run.",
        figures,
        Table(["Generation", "Runs so far", "Fitness", "Change", "Chosen"], cells),
    )


def _candidates(
    runs: Sequence[Record], result: SearchResult, baseline: Sequence[Record]
) -> Section:
    """Return the section that ranks the macros which were tried, and plots each run's score."""
    winner = format_macros([result.macro]) if result.macro and not result.tied else NO_MACRO
    by_macro = defaultdict(list)
    for run in runs:
        by_macro[run.labels.macro].append(run)
    means = {macro: mean_interval(scores_of(each)).mean for macro, each in by_macro.items()}
    ranked = sorted(means, key=lambda m: (m != winner, means[m] is None, -(means[m] or 0)))
    rows = [
        [
            macro + (" (chosen)" if macro == winner else ""),
            len(by_macro[macro]),
            number(means[macro]),
            percent(mean_interval(run.measures.macro_share for run in by_macro[macro]).mean),
        ]
        for macro in ranked[:_MOST_CANDIDATES]
    ]

    figure, [axes] = panels(height=2.4)
    scores = np.array(scores_of(runs), dtype=float)
    is_winner = np.array([run.labels.macro == winner for run in runs])
    for i, (label, chosen) in enumerate(
        [("other macros", ~is_winner), ("the chosen macro", is_winner)]
    ):
        if chosen.any():
            axes.plot(np.flatnonzero(chosen) + 1, scores[chosen], "o", color=COLOURS[i], gid=label)
    if (plain := mean_interval(scores_of(baseline)).mean) is not None:
        axes.axhline(plain, color=COLOURS[2], linestyle="--", gid="no macro, in the confirmation")
    axes.set(xlabel="search run", ylabel="score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure)
    listed = f"; the first {len(rows)} are listed" if len(rows) < len(ranked) else ""
    return Section(
        "Candidates",
        f"The search tried {len(ranked)} macros{listed}. These scores "
        "made the choice, so they flatter it, and no gain is taken from them.",
        {"candidates": figure},
        Table(["Macro", "Runs", "Mean score", "Share of decisions"], rows),
    )
