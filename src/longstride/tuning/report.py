"""Build the report of `tune`: the agent, what strides added, and the race."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from longstride.report.durations import duration_sections
from longstride.report.figures import COLOURS, panels, short
from longstride.report.frame import agent_section, confirmation_section
from longstride.report.glossary import score_in_words
from longstride.report.page import Page, Section, Table
from longstride.report.wording import brief, number
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Rung, Standing, with_role
from longstride.tuning.migration import migrated
from longstride.tuning.result import TuneResult

_TITLES = {"plain": "Plain entries", "strides": "Entries with strides"}
_MINED = "Entries that join later have macros from the best episodes so far. "
_PALE = "#b4b9c2"

# An entry's standing at each rung that it took part in, by the rung's index.
History = dict[int, Standing]


def page(result: TuneResult, run: StoredStudy) -> Page:
    """Build the report of a `tune` study, with a section for each part of the study that has run.

    The most useful next command goes into the box at the top, and the others into the agent's
    section.
    """
    run, steps, sections = migrated(run), result.next_steps(), []
    purpose = next(iter(steps), "")
    command = steps.pop(purpose, None)
    if steps:
        sections.append(agent_section(run, result.agent, steps))
    if is_confirmed := bool(with_role(run.records, "baseline")):
        sections.append(_confirmation_section(result, run))
    if rungs := run.decisions.rungs:
        agent_name = next((e.labels.variant for e in run.records if e.key == result.agent), None)
        chosen_name = None if is_confirmed else agent_name
        sections.append(_race_section(rungs, run.header.details["metric"], chosen_name))
    sections += duration_sections({brief(result.name or ""): with_role(run.records, "confirm")})
    return Page(
        f"Tuning: {result.subject}",
        result.strides_sentence(),
        result.warnings,
        sections,
        verdict="helps" if result.advice == "use" else None,
        advice=result.readable(result.reason),
        command=command,
        purpose=purpose,
        lead=result.agent_sentence(),
    )


def _confirmation_section(result: TuneResult, run: StoredStudy) -> Section:
    """Build the section "What strides added", which compares the two winners on fresh seeds."""
    sides = {
        f"{side}: {runs[0].labels.variant}": runs
        for side, role in (("Plain", "baseline"), ("With strides", "confirm"))
        if (runs := with_role(run.records, role))
    }
    chosen = int(result.advice == "use") if result.finished else None
    section = confirmation_section(sides, run.header.details["metric"], chosen)
    text = [section.text, result.why_the_agent_differs()]
    if result.untrained_score is not None:
        text.append(f"Untrained, the chosen side's return is {number(result.untrained_score)}.")
    return dataclasses.replace(section, title="What strides added", text=" ".join(text))


def _race_section(rungs: Sequence[Rung], metric: str, chosen_name: str | None) -> Section:
    """Build the section "The race", with a figure and a table of every entry's score at each rung.

    The entry named `chosen_name` is marked as chosen. That is for a study without a confirmation,
    which hands over an agent from the race.
    """
    histories: dict[str, dict[str, History]] = {}
    for index, rung in enumerate(rungs):
        for each in rung.standings:
            histories.setdefault(each.bracket, {}).setdefault(each.name, {})[index] = each
    ordered = {
        bracket: sorted(entries.values(), key=_rank_key, reverse=True)
        for bracket, entries in histories.items()
    }
    rows: list[Sequence[str]] = []
    chosen = None
    for bracket, entries in ordered.items():
        rows.append(_TITLES[bracket])
        for history in entries:
            has_won = _has_won(history, len(rungs))
            if history[max(history)].name == chosen_name:
                chosen = len(rows)
            scores = [number(history[i].score) if i in history else "" for i in range(len(rungs))]
            outcome = "won its bracket" if has_won else f"left at rung {max(history) + 1}"
            if history[max(history)].goes_on and not has_won:
                outcome = "goes on"
            rows.append([history[max(history)].name, *scores, outcome])
    columns = ["Entry", *(f"Score at rung {i + 1}" for i in range(len(rungs))), "Outcome"]
    has_mined = any(0 not in history for entries in ordered.values() for history in entries)
    text = (
        "Plain entries and entries with strides raced in two brackets with the same budget. Each "
        "line is an entry, and runs as far as it got. Each bracket's likeliest entry gets past "
        "the first rung whatever its score, and wins if the leader shows no more than luck. "
        f"{_MINED if has_mined else ''}"
        f"{score_in_words(metric)} The best of many runs is partly lucky, so these scores "
        "differ from those on fresh seeds, and no gain is taken from them."
    )
    return Section(
        "The race", text, {"race": _draw_race(ordered, rungs)}, Table(columns, rows, chosen)
    )


def _rank_key(history: History) -> tuple[int, bool, float]:
    """Return the key that sorts entries by their last rung, whether they went on, and score."""
    last = history[max(history)]
    return max(history), last.goes_on, -math.inf if last.score is None else last.score


def _has_won(history: History, n_rungs: int) -> bool:
    """Tell whether an entry won its bracket, by going on from the last rung."""
    return n_rungs - 1 in history and history[n_rungs - 1].goes_on


def _draw_race(brackets: Mapping[str, Sequence[History]], rungs: Sequence[Rung]) -> Figure:
    """Draw the race, with a horizontal line for each entry that shows its score at each rung.

    A star marks each bracket's winner.
    """
    names, end = list[str](), len(rungs)
    figure, [axes] = panels(height=0.24 * sum(1 + len(entries) for entries in brackets.values()))
    for series, (bracket, histories) in enumerate(brackets.items()):
        axes.text(-0.5, len(names), _TITLES[bracket], va="center", weight="bold")
        names.append("")
        for history in histories:
            y, has_won = len(names), _has_won(history, end)
            colour = COLOURS[series] if end - 1 in history else _PALE
            # The line of an entry with mined macros starts at the rung where it joined.
            start = -0.5 if min(history) == 0 else min(history) - 0.3
            stop = end - 0.3 if has_won else max(history)
            axes.plot([start, stop], [y, y], color=colour, linewidth=3 if has_won else 1.5)
            axes.plot([stop] * has_won, [y] * has_won, "*", color=colour, markersize=13)
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour}
            for x, each in history.items():
                axes.text(x, y, number(each.score), ha="center", va="center", size=8, bbox=box)
            names.append(short(history[max(history)].name, 44))
    ticks = [f"rung {i + 1}\n{rung.steps:,} steps" for i, rung in enumerate(rungs)]
    axes.set_xticks([*range(end), end - 0.3], [*ticks, "winner"])
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set(xlim=(-0.5, end - 0.1), ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure
