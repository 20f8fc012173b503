"""The report of `tune`."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from longstride.report.durations import duration_sections
from longstride.report.figures import COLOURS, legend, panels
from longstride.report.frame import confirmation_section
from longstride.report.page import Page, Section, Table
from longstride.report.wording import number
from longstride.runtime.folder import Run
from longstride.runtime.record import Rung, Standing, with_role
from longstride.tuning.migration import migrated
from longstride.tuning.recipe import PLAIN_NAME
from longstride.tuning.result import TuneResult

_TITLES = {"plain": "Plain entries", "strides": "With strides, an explorer or novelty"}

Path = dict[int, Standing]  # an entry's standing at each rung that it reached, by the rung's steps


def page(result: TuneResult, run: Run) -> Page:
    run, sections = migrated(run), []
    if result.returns() or result.agent:
        sections.append(_agent(result))
    sides = {PLAIN_NAME: with_role(run.records, "baseline")}
    if chosen := with_role(run.records, "confirm"):
        sides[result.name or ""] = chosen
    if sides[PLAIN_NAME]:
        sections.append(confirmation_section(sides, run.header.details["metric"]))
    sections += duration_sections({result.name or "": chosen})
    if run.decisions.rungs:
        sections.append(_race(run.decisions.rungs))
    advice = result.reason, result.command()
    verdict = "helps" if result.advice == "use" else None
    title = f"Tuning: {result.subject}"
    return Page(title, result.sentence(), result.warnings, sections, verdict, *advice)


def _agent(result: TuneResult) -> Section:
    code = [f"agent = longstride.load_agent({str(result.folder)!r})"]
    code.append("action, state = agent.predict(observation, state, episode_start)")
    text = [result.agent_sentence(), "train.py beside this page trains it again."]
    if not result.agent:  # It is the user's own trainer's.
        code = [f"python {result.folder}/train.py"]
    if result.sb3_command:
        text.append("The last line below tests the variant with Stable-Baselines3.")
        code += ["", result.sb3_command]
    rows = [[name, number(each)] for name, each in result.returns()]
    table = Table(["Agent", "Mean return on fresh seeds"], rows) if rows else None
    return Section("The agent", " ".join(text).strip(), table=table, code="\n".join(code))


def _race(rungs: Sequence[Rung]) -> Section:
    paths: dict[str, dict[str, Path]] = {bracket: {} for bracket in _TITLES}
    for rung in rungs:
        for standing in rung.standings:
            paths[standing.bracket].setdefault(standing.name, {})[rung.steps] = standing
    steps = [rung.steps for rung in rungs]
    figure, axes = panels(len(paths), columns=2)
    axes[1].sharey(axes[0])
    rows: list[list[str]] = []
    for each, (bracket, own) in zip(axes, paths.items(), strict=True):
        ordered = sorted(own.items(), key=lambda item: _how_far(item[1]), reverse=True)
        _draw(each, [path for _, path in ordered], steps)
        each.set_title(_TITLES[bracket])
        rows.append([_TITLES[bracket]])
        for name, path in ordered:
            winner = " (the winner)" if _has_won(path, steps) else ""
            rows.append(
                [name + winner, *(number(path[n].score) if n in path else "" for n in steps)]
            )
    legend(figure)
    return Section(
        "The race",
        "Both brackets had the same budget. Each line is an entry, and ends at the last rung that "
        "it reached. These runs made the choice, so the best of them are flattered, and no gain is "
        "taken from them.",
        {"race": figure},
        Table(["Entry", *(f"Score at {each:,}" for each in steps)], rows),
    )


def _how_far(path: Path) -> tuple[int, bool, float]:
    last = path[max(path)]
    return max(path), last.goes_on, -float("inf") if last.score is None else last.score


def _has_won(path: Path, steps: Sequence[int]) -> bool:
    return steps[-1] in path and path[steps[-1]].goes_on


def _draw(axes: Axes, paths: Sequence[Path], steps: Sequence[int]) -> None:
    for path in reversed(paths):
        label, colour = "dropped at a rung", COLOURS[0]
        if steps[-1] in path:
            label, colour = (
                ("the winner", COLOURS[2]) if _has_won(path, steps) else ("a finalist", COLOURS[1])
            )
        known = {n: each.score for n, each in path.items() if each.score is not None}
        axes.plot(
            [*known], [*known.values()], "o-", color=colour, markersize=4, linewidth=1.3, gid=label
        )
    axes.set(
        xlabel="primitive steps", ylabel="score so far", xticks=steps, xlim=(0, 1.05 * steps[-1])
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
