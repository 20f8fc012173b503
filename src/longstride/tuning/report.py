"""The report of `tune`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from longstride.report.figures import COLOURS, learning_curve, legend, look, panels
from longstride.report.frame import confirmation_section
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number
from longstride.runtime.folder import Run
from longstride.runtime.record import Record, curves_of, score_by, with_role
from longstride.stats.intervals import mean_interval
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.portfolio import name_of_settings
from longstride.tuning.result import TuneResult, choosing_runs, tuned_plain_runs

_MOST_CANDIDATES = 100


def page(result: TuneResult, run: Run) -> Page:
    sections, metric = [], run.header.details["metric"]
    if split := result.split():
        sections.append(_agent(result, split))
    sides = {PLAIN_NAME: with_role(run.records, "baseline")}
    if chosen := with_role(run.records, "confirm"):
        sides[result.name or ""] = chosen
    if sides[PLAIN_NAME]:
        sections.append(confirmation_section(sides, metric))
    runs = choosing_runs(run)
    if with_role(runs, "settings"):
        sections.append(_settings([e for e in runs if e.labels.role != "search"], result, metric))
    if searched := [e for e in runs if e.labels.role == "search" or e in tuned_plain_runs(run)]:
        sections += [
            _kinds(searched, result.name, metric),
            _candidates(searched, result.name, metric),
        ]
    if curves_of(piloted := with_role(run.records, "pilot")):
        sections.append(_pilot(piloted, result.steps))
    advice = result.reason, result.command()
    verdict = "helps" if result.advice == "use" else None
    title = f"Tuning: {result.subject}"
    return Page(title, result.sentence(), result.warnings, sections, verdict, *advice)


def _agent(result: TuneResult, split: Sequence[tuple[str, float]]) -> Section:
    code = [f"agent = longstride.load_agent({str(result.folder)!r})"]
    code.append("action, state = agent.predict(observation, state, episode_start)")
    text = (
        "These are mean returns of evaluation episodes. The agent is the best of the advised "
        "side's runs, and train.py beside this page trains it again."
    )
    if not result.agent:  # It is the user's own trainer's.
        code = [f"python {result.folder}/train.py"]
        text = "These are mean returns of evaluation episodes. train.py trains the advised agent."
    if result.sb3_command:
        text += (
            f" The verdict holds for {result.subject}. The last line tests it for another trainer."
        )
        code += ["", result.sb3_command]
    table = Table(["Agent", "Evaluation return"], [[name, number(each)] for name, each in split])
    return Section(
        "The agent, and where its gain came from", text, table=table, code="\n".join(code)
    )


def _settings(runs: Sequence[Record], result: TuneResult, metric: str) -> Section:
    chosen = name_of_settings(result.tuned_settings) or PLAIN_NAME
    rows = [
        [
            ("the defaults" if name == PLAIN_NAME else name)
            + (" (chosen)" if name == chosen else ""),
            len(own),
            number(_mean(own, metric)),
        ]
        for name, own in _grouped(runs, lambda each: each.labels.variant, metric).items()
    ]
    text = (
        "The plain agent's race of settings. Every variant was then trained with the chosen ones."
    )
    return Section(
        "The race of settings", text, table=Table(["Changed", "Runs", "Mean score"], rows)
    )


def _mean(runs: Sequence[Record], metric: str) -> float | None:
    return mean_interval(score_by(metric, each) for each in runs).mean


def _name(record: Record) -> str:
    return record.labels.variant if record.labels.role == "search" else PLAIN_NAME


def _grouped(
    runs: Sequence[Record], key: Callable[[Record], str], metric: str
) -> dict[str, list[Record]]:
    """Group runs by `key`, with the highest mean score first."""
    groups = defaultdict(list)
    for each in runs:
        groups[key(each)].append(each)
    means = {name: _mean(each, metric) for name, each in groups.items()}
    return {
        n: groups[n] for n in sorted(groups, key=lambda n: (means[n] is None, -(means[n] or 0)))
    }


def _kinds(runs: Sequence[Record], chosen: str | None, metric: str) -> Section:
    kinds = _grouped(runs, lambda each: each.labels.kind or "plain", metric)
    figure, [axes] = panels(height=0.42 * len(kinds) + 0.8)
    if (plain := _mean(kinds.get("plain", []), metric)) is not None:
        axes.axvline(plain, color=COLOURS[0], linestyle="--", linewidth=1, gid=PLAIN_NAME)
    rows = []
    for y, (kind, own) in enumerate(kinds.items()):
        for offset, each in zip(np.linspace(-0.25, 0.25, len(own) + 2)[1:], own, strict=False):
            label, colour = "a run", COLOURS[1]
            if _name(each) == chosen:
                label, colour = "the chosen variant", COLOURS[2]

            score = np.array([score_by(metric, each)], dtype=float)
            axes.plot(score, [y + offset], "o", color=colour, markersize=5, gid=label)
        variants = _grouped(own, _name, metric)
        name, best = next(iter(variants.items()))
        rows.append([kind, len(variants), name, number(_mean(best, metric))])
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


def _candidates(runs: Sequence[Record], chosen: str | None, metric: str) -> Section:
    variants = _grouped(runs, _name, metric)
    rows = [
        [
            name + (" (chosen)" if name == chosen else ""),
            len(own),
            number(_mean(own, metric)),
        ]
        for name, own in list(variants.items())[:_MOST_CANDIDATES]
    ]
    return Section(
        "Candidates",
        f"{len(variants)} variants were tried. The choice also weighs the scores of similar ones.",
        table=Table(["Variant", "Runs", "Mean score"], rows),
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
