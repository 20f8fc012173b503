"""The report of `tune`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from longstride.report.figures import COLOURS, learning_curve, legend, look, panels
from longstride.report.frame import confirmation_section
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number
from longstride.runtime.folder import Run
from longstride.runtime.record import Record, curves_of, scores_of, with_role
from longstride.stats.intervals import mean_interval
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.handover import loop_lines, what_to_change
from longstride.tuning.result import TuneResult, full_length

_MOST_CANDIDATES = 100


def page(result: TuneResult, run: Run) -> Page:
    sections = []
    if chosen := with_role(run.records, "confirm"):
        sides = {PLAIN_NAME: with_role(run.records, "baseline"), result.name or "": chosen}
        sections.append(confirmation_section(sides))
    if result.advice == "use":
        changes = what_to_change(result.variant or {}, result.stride)
        text = f"{changes} The verdict holds for {result.subject}; another trainer may differ."
        sections.append(Section("With Stable-Baselines3", text, code=result.script))
        sections.append(Section("In a loop of your own", code=loop_lines(run)))
    if runs := full_length(run):
        sections += [_kinds(runs, result.name), _candidates(runs, result.name)]
    if curves_of(piloted := with_role(run.records, "pilot")):
        sections.append(_pilot(piloted, result.steps))
    advice = result.reason, result.command()
    verdict = "helps" if result.advice == "use" else None
    title = f"Tuning: {result.subject}"
    return Page(title, result.sentence(), result.warnings, sections, verdict, *advice)


def _grouped(runs: Sequence[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    """Group runs by `key`, with the highest mean score first."""
    groups = defaultdict(list)
    for each in runs:
        groups[key(each)].append(each)
    means = {name: mean_interval(scores_of(each)).mean for name, each in groups.items()}
    return {
        n: groups[n] for n in sorted(groups, key=lambda n: (means[n] is None, -(means[n] or 0)))
    }


def _kinds(runs: Sequence[Record], chosen: str | None) -> Section:
    kinds = _grouped(runs, lambda each: each.labels.kind or "plain")
    figure, [axes] = panels(height=0.42 * len(kinds) + 0.8)
    if (plain := mean_interval(scores_of(kinds.get("plain", []))).mean) is not None:
        axes.axvline(plain, color=COLOURS[0], linestyle="--", linewidth=1, gid=PLAIN_NAME)
    rows = []
    for y, (kind, own) in enumerate(kinds.items()):
        for offset, each in zip(np.linspace(-0.25, 0.25, len(own) + 2)[1:], own, strict=False):
            label, colour, marker = "a run", COLOURS[1], "o"
            if each.labels.variant == chosen:
                label, colour = "the chosen variant", COLOURS[2]
            elif each.measures.is_pruned:
                label, colour, marker = "pruned, as if it had stayed level", COLOURS[0], "x"
            score = np.array([each.measures.score], dtype=float)
            axes.plot(score, [y + offset], marker, color=colour, markersize=5, gid=label)
        variants = _grouped(own, lambda each: each.labels.variant)
        name, best = next(iter(variants.items()))
        rows.append([kind, len(variants), name, number(mean_interval(scores_of(best)).mean)])
    axes.set_yticks(range(len(kinds)), list(kinds))
    axes.set(xlabel="score", ylim=(len(kinds) - 0.5, -0.5))
    legend(figure)
    return Section(
        "Which kinds of variant helped",
        "Runs to the right of the dashed line beat the plain agent. These runs made the choice, so "
        "the best of them are flattered, and no gain is taken from them.",
        {"kinds": figure},
        Table(["Kind", "Variants tried", "The best of them", "Its mean score"], rows),
    )


def _candidates(runs: Sequence[Record], chosen: str | None) -> Section:
    variants = _grouped(runs, lambda each: each.labels.variant)
    rows = [
        [
            name + (" (chosen)" if name == chosen else ""),
            len(own),
            sum(each.measures.is_pruned for each in own) or "",
            number(mean_interval(scores_of(own)).mean),
        ]
        for name, own in list(variants.items())[:_MOST_CANDIDATES]
    ]
    return Section(
        "Candidates",
        f"{len(variants)} variants were tried. The choice also weighs the scores of similar ones.",
        table=Table(["Variant", "Runs", "Pruned", "Mean score"], rows),
        folded=True,
    )


def _pilot(runs: Sequence[Record], steps: int | None) -> Section:
    figure, [axes] = panels(height=2.4)
    for i, length in enumerate(sorted({each.labels.steps for each in runs})):
        for each in (each for each in runs if each.labels.steps == length):
            learning_curve(axes, [each], f"{length:,} steps", **look(i + 1))
    if steps:
        axes.axvline(
            steps, color=COLOURS[0], linestyle="--", linewidth=1, gid="the length of a run"
        )
    legend(figure)
    text = "The plain agent, before the search. Each line is one seed."
    return Section("The pilot", text, {"pilot": figure})
