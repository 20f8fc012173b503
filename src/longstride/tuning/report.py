"""The report of `tune`: the agent, what strides added, and the race that chose the two sides."""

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
from longstride.runtime.folder import Run
from longstride.runtime.record import Rung, Standing, with_role
from longstride.tuning.migration import migrated
from longstride.tuning.result import TuneResult

_TITLES = {"plain": "Plain entries", "strides": "Entries with strides"}
_MINED = "Entries that join later have macros from the best episodes so far. "
_PALE = "#b4b9c2"

Path = dict[int, Standing]  # an entry's standing at each rung that it reached, by the rung's index


def page(result: TuneResult, run: Run) -> Page:
    run, steps, sections = migrated(run), result.next_steps(), []
    purpose = next(iter(steps), "")
    command = steps.pop(purpose, None)
    if steps:
        sections.append(agent_section(run, result.agent, steps))
    if is_confirmed := bool(with_role(run.records, "baseline")):
        sections.append(_confirmation(result, run))
    if rungs := run.decisions.rungs:
        marks_chosen = result.finished and not is_confirmed
        sections.append(_race(rungs, run.header.details["metric"], marks_chosen))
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


def _confirmation(result: TuneResult, run: Run) -> Section:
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


def _race(rungs: Sequence[Rung], metric: str, marks_chosen: bool) -> Section:
    """Build the race's section. Without a confirmation, the plain winner is the chosen row."""
    paths: dict[str, dict[str, Path]] = {}
    for index, rung in enumerate(rungs):
        for each in rung.standings:
            paths.setdefault(each.bracket, {}).setdefault(each.name, {})[index] = each
    ordered = {
        bracket: sorted(own.values(), key=_how_far, reverse=True) for bracket, own in paths.items()
    }
    rows: list[Sequence[str]] = []
    chosen = None
    for bracket, own in ordered.items():
        rows.append(_TITLES[bracket])
        for path in own:
            has_won = _has_won(path, len(rungs))
            if marks_chosen and has_won and bracket == "plain":
                chosen = len(rows)
            scores = [number(path[i].score) if i in path else "" for i in range(len(rungs))]
            outcome = "won its bracket" if has_won else f"left at rung {max(path) + 1}"
            if path[max(path)].goes_on and not has_won:
                outcome = "goes on"
            rows.append([path[max(path)].name, *scores, outcome])
    columns = ["Entry", *(f"Score at rung {i + 1}" for i in range(len(rungs))), "Outcome"]
    text = (
        "Plain entries and entries with strides raced in two brackets with the same budget. Each "
        "line is an entry, and runs as far as it got. Each bracket's likeliest entry gets past "
        "the first rung whatever its score. "
        f"{_MINED * any(0 not in path for own in ordered.values() for path in own)}"
        f"{score_in_words(metric)} The best of many runs is partly lucky, so these scores "
        "differ from those on fresh seeds, and no gain is taken from them."
    )
    return Section("The race", text, {"race": _draw(ordered, rungs)}, Table(columns, rows, chosen))


def _how_far(path: Path) -> tuple[int, bool, float]:
    last = path[max(path)]
    return max(path), last.goes_on, -math.inf if last.score is None else last.score


def _has_won(path: Path, n_rungs: int) -> bool:
    return n_rungs - 1 in path and path[n_rungs - 1].goes_on


def _draw(brackets: Mapping[str, Sequence[Path]], rungs: Sequence[Rung]) -> Figure:
    """Draw a line for each entry, through its score at each rung that it reached."""
    names, end = list[str](), len(rungs)
    figure, [axes] = panels(height=0.24 * sum(1 + len(own) for own in brackets.values()))
    for series, (bracket, paths) in enumerate(brackets.items()):
        axes.text(-0.5, len(names), _TITLES[bracket], va="center", weight="bold")
        names.append("")
        for path in paths:
            y, has_won = len(names), _has_won(path, end)
            colour = COLOURS[series] if end - 1 in path else _PALE
            start = -0.5 if min(path) == 0 else min(path) - 0.3  # A mined macro joins later.
            stop = end - 0.3 if has_won else max(path)
            axes.plot([start, stop], [y, y], color=colour, linewidth=3 if has_won else 1.5)
            axes.plot([stop] * has_won, [y] * has_won, "*", color=colour, markersize=13)
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour}
            for x, each in path.items():
                axes.text(x, y, number(each.score), ha="center", va="center", size=8, bbox=box)
            names.append(short(path[max(path)].name, 44))
    ticks = [f"rung {i + 1}\n{rung.steps:,} steps" for i, rung in enumerate(rungs)]
    axes.set_xticks([*range(end), end - 0.3], [*ticks, "winner"])
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set(xlim=(-0.5, end - 0.1), ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure
