"""The report of `tune`."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from longstride.report.durations import duration_sections
from longstride.report.figures import COLOURS, learning_curve, legend, look, panels, short
from longstride.report.frame import confirmation_section
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number
from longstride.runtime.folder import Run
from longstride.runtime.record import Record, curves_of, finished, score_by, with_role
from longstride.stats.intervals import mean_interval
from longstride.studies.confirmation import ROLES
from longstride.tuning.candidates import PLAIN_NAME
from longstride.tuning.old_portfolio import name_of_settings
from longstride.tuning.result import TuneResult

_MOST_ENTRIES = 40


def page(result: TuneResult, run: Run) -> Page:
    sections, metric = [], run.header.details["metric"]
    if split := result.split():
        sections.append(_agent(result, split))
    sides = {PLAIN_NAME: with_role(run.records, "baseline")}
    if chosen := with_role(run.records, "confirm"):
        sides[result.name or ""] = chosen
    if sides[PLAIN_NAME]:
        sections.append(confirmation_section(sides, metric))
    sections += duration_sections({result.name or "": chosen})
    raced = [each for each in finished(run.records) if each.labels.role not in ROLES]
    piloted = [e for e in raced if e.labels.role == "pilot" and e.labels.steps != result.steps]
    if raced := [each for each in raced if each not in piloted]:
        sections.append(_race(raced, result, metric))
    if curves_of(piloted):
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


def _mean(runs: Sequence[Record], metric: str) -> float | None:
    return mean_interval(score_by(metric, each) for each in runs).mean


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


def _race(runs: Sequence[Record], result: TuneResult, metric: str) -> Section:
    rounds = {
        "heats": [each for each in runs if each.labels.steps != result.steps],
        "finals": [each for each in runs if each.labels.steps == result.steps],
    }
    rounds = {name: own for name, own in rounds.items() if own}
    groups = {
        name: _grouped(own, lambda e: e.labels.variant, metric) for name, own in rounds.items()
    }
    names = list(dict.fromkeys(name for each in reversed(groups.values()) for name in each))
    chosen = {result.name, name_of_settings(result.tuned_settings) or PLAIN_NAME}
    chosen -= {PLAIN_NAME} if result.tuned_settings else set()
    shown = names[:_MOST_ENTRIES]
    figure, axes = panels(len(rounds), columns=2, height=0.32 * len(shown) + 0.6)
    for each, (title, own) in zip(axes, groups.items(), strict=True):
        for y, name in enumerate(shown):
            scores = np.array([score_by(metric, run) for run in own.get(name, ())], dtype=float)
            label, colour = ("chosen", COLOURS[2]) if name in chosen else ("a run", COLOURS[1])
            each.plot(scores, [y] * len(scores), "o", color=colour, markersize=5, gid=label)
        labels = [short(name, 44) for name in shown] if each is axes[0] else []
        each.set_yticks(range(len(shown)), labels)
        each.set(xlabel="score", ylim=(len(shown) - 0.5, -0.5))
        each.set_title(f"The {title}: {rounds[title][0].labels.steps:,} steps")
        each.grid(axis="y", alpha=0.3)
    legend(figure)
    kinds = {
        e.labels.variant: e.labels.kind if e.labels.role == "search" else "settings" for e in runs
    }
    rows = [
        [name + " (chosen)" * (name in chosen), kinds[name]]
        + [number(_mean(own[name], metric)) if name in own else "" for own in groups.values()]
        for name in names
    ]
    return Section(
        "Which kinds of variant helped",
        "In the heats each entry changes one thing. In the finals, variants have the best settings "
        "of the heats. These runs made the choice, so the best of them are flattered, and no gain "
        "is taken from them.",
        {"kinds": figure},
        Table(["Entry", "Kind", *(f"Score in the {name}" for name in groups)], rows),
    )


def _pilot(runs: Sequence[Record], steps: int | None) -> Section:
    figure, [axes] = panels(height=2.4)
    for i, length in enumerate(sorted({each.labels.steps for each in runs})):
        for each in (each for each in runs if each.labels.steps == length):
            learning_curve(axes, [each], f"{length:,} steps", **look(i + 1))
    if steps and steps <= axes.get_xlim()[1]:
        axes.axvline(
            steps, color=COLOURS[0], linestyle="--", linewidth=1, gid="the length of a run"
        )
    legend(figure)
    text = "The plain agent, before the race. Each line is one seed."
    return Section("The pilot", text, {"pilot": figure})
