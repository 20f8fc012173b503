"""The report of a behaviour study, with the switching paper's figures."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from longstride.envs.walks import MOVES
from longstride.experiments.behavior.result import SERIES, BehaviorResult, last_epoch_records
from longstride.report.figures import (
    COLOURS,
    band,
    learning_curve,
    legend,
    line_style,
    panels,
    wrapped,
)
from longstride.report.page import Page, Section, Table
from longstride.report.tables import write_csv
from longstride.runtime.episodes import TRACES
from longstride.runtime.folder import RunFolder, StoredStudy
from longstride.runtime.record import Record
from longstride.stats.intervals import Estimate
from longstride.stats.traces import load_traces

_MOST_POLICIES = 12  # the most policies that the timeline shows
_TIMELINE_EPISODES = 20
_TIMELINE_STEPS = 2000
# For each section: its title, its text, and the y-axis label of each of its analyses.
_SECTIONS = [
    (
        "Terminal states",
        "The switching paper's Figure 3: how much of an episode's end was spent exploring.",
        {"terminal_explore_share": "explore share of the last steps"},
    ),
    (
        "Early exploration",
        "Figure 5: how soon the fastest episodes have taken a number of explore steps.",
        {"early_exploration": "steps taken"},
    ),
    (
        "Concentrated return",
        "Figures 7 and 8: how much of the return follows exploit steps, and when it is earned.",
        {"exploit_return_share": "exploit share of return", "return_profile": "share of return"},
    ),
    (
        "Post-exploration entropy",
        "Figure 9: how varied the first exploit action after exploring is.",
        {"post_explore_entropy": "entropy (nats)"},
    ),
    (
        "Top exploitation",
        "Figures 11 and 12: the return of the episodes that exploit most, over the baseline's, "
        "and each episode's share of exploit steps.",
        {"top_exploit_ratio": "ratio of top returns", "exploit_shares": "exploit share"},
    ),
]

_MIDDLE = 5  # the column that the built-in policies of Cliffwalk and Downwalk walk down
_DOWNWALK_START = 2  # the row in which Downwalk starts


def page(result: BehaviorResult, run: StoredStudy) -> Page:
    """Build the report of a `behavior` study, and write behavior.csv into its run folder."""
    records, sections = run.records, []
    if result.policies:
        last = last_epoch_records(records)
        sections = [_overview(result), *_walk_sections(last)]
        sections += [_analysis(result, *section) for section in _SECTIONS]
        sections.append(_timeline(run.folder, last))
        _write_numbers(result, run.folder.path / "behavior.csv")
    if trained := [e for e in records if e.labels.role == "train" and e.is_finished]:
        figure, axes = panels(len(trained), height=2.2)
        for panel, record in zip(axes, trained, strict=True):
            learning_curve(panel, [record], "training", **line_style(0))
            panel.set_title(wrapped(f"{record.labels.learner} on {record.labels.env}"))
        sections.append(Section("Training", figures={"training": figure}))
    title = f"Behaviour: {result.subject}"
    return Page(title, result.sentence(), result.warnings, sections)


def _overview(result: BehaviorResult) -> Section:
    """Return the section with the table of every policy's values at the last epoch."""
    return Section(
        "The last epoch",
        "Brackets and bands are 95% intervals: over episodes on one environment, and over "
        "environments on several. They describe these trained policies, and not other training "
        f"seeds. Verdicts are against {result.baseline}, with Holm's correction.",
        table=Table(["Analysis", *result.policies], result.rows()),
    )


def _analysis(result: BehaviorResult, title: str, text: str, names: Mapping[str, str]) -> Section:
    """Return a section with a plot for each analysis in `names`, which maps them to axis labels."""
    figure, axes = panels(len(names), height=2.4)
    for panel, (name, label) in zip(axes, names.items(), strict=True):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for i, policy in enumerate(result.policies):
            if name == "top_exploit_ratio" and policy == result.baseline:
                panel.axhline(1, linewidth=1, **line_style(i))
                continue
            x, estimates, x_label = _points(result, policy, name)
            band(panel, x, estimates, policy, **line_style(i))
            panel.set(xlabel=x_label, ylabel=label)
    legend(figure)
    return Section(title, text, {title.lower().replace(" ", "-"): figure})


def _points(result: BehaviorResult, policy: str, name: str) -> tuple[Any, list[Estimate], str]:
    """Return the x values, the estimates and the x-axis label for one policy's line in a plot."""
    values = result.policies[policy]
    if name == "exploit_shares":
        ranks = np.unique(np.linspace(0, len(values[name]) - 1, 1000).astype(int))
        return ranks + 1, [Estimate(values[name][i]) for i in ranks], "episode, by rank"
    if name in SERIES:
        points = zip(values[name], values["intervals"][name], strict=True)
        series = [Estimate(mean, *ends) for mean, ends in points]
        x = np.arange(1, len(series) + 1)
        if name == "return_profile":
            return x * 100 // len(x), series, "% of the episode"
        return x, series, "explore steps"
    epochs = result.epochs[policy]
    return list(epochs), [each[name] for each in epochs.values()], "epoch"


def _on_env(last: Mapping[tuple[str, str], Record], env: str) -> dict[str, Record]:
    """Return each policy's record on one environment, from records by policy and environment."""
    return {policy: record for (policy, name), record in last.items() if name == env}


def _timeline(folder: RunFolder, last: Mapping[tuple[str, str], Record]) -> Section:
    """Return the section that shows which steps of each policy's first episodes were exploring."""
    env = next(iter(last))[1]
    shown = list(_on_env(last, env).items())[:_MOST_POLICIES]
    figure, axes = panels(len(shown), columns=2, height=2.2)
    for panel, (policy, record) in zip(axes, shown, strict=True):
        traces = load_traces(folder.read(f"{record.key}.{TRACES}"))
        lengths = np.minimum(traces.lengths[:_TIMELINE_EPISODES], _TIMELINE_STEPS)
        for row, (start, length) in enumerate(zip(traces.starts, lengths, strict=False), 1):
            modes = np.pad(traces.exploring[start : start + length], 1)
            edges = np.flatnonzero(modes[1:] != modes[:-1]).reshape(-1, 2)
            periods = [(begin, end - begin) for begin, end in edges]
            panel.broken_barh([(0, length)], (row - 0.4, 0.8), color="#d0d3d9", linewidth=0)
            panel.broken_barh(periods, (row - 0.4, 0.8), color="#d55e00", linewidth=0)
        panel.set(title=wrapped(policy), xlabel="step", ylabel="episode")
        panel.yaxis.set_major_locator(MaxNLocator(integer=True))
        panel.invert_yaxis()
    text = f"The first episodes of the last epoch on {env}. Explore steps are orange."
    return Section("Modes within episodes", text, {"timeline": figure})


def _write_numbers(result: BehaviorResult, path: Path) -> None:
    """Write the values of the analyses and their intervals to a CSV file, one to a row."""

    def rows() -> Iterator[list[object]]:
        for policy, epochs in result.epochs.items():
            for epoch, values in epochs.items():
                for name, value in values.items():
                    yield [policy, epoch, name, None, value.mean, value.low, value.high]
            for name in SERIES:
                for x, value in zip(*_points(result, policy, name)[:2], strict=True):
                    yield [policy, max(epochs), name, x, value.mean, value.low, value.high]

    write_csv(path, ["policy", "epoch", "analysis", "x", "value", "low", "high"], rows())


def _walk_sections(last: Mapping[tuple[str, str], Record]) -> list[Section]:
    """Return heat maps of the visits to each cell, for the switching paper's three small worlds."""

    def visits(env: str) -> dict[str, np.ndarray]:
        grids = {policy: record.measures.visits for policy, record in _on_env(last, env).items()}
        return {policy: np.array(grid) for policy, grid in grids.items() if grid}

    sections = []
    if tables := visits("cliffwalk"):
        for table in tables.values():
            table[:, np.arange(table.shape[1]) != _MIDDLE] = np.nan
        text = "The switching paper's Figure 4: visits an episode. A step off the middle ends it."
        sections.append(Section("Cliffwalk", text, {"cliffwalk": _heat_maps(tables)}))
    if tables := visits("downwalk"):
        for table in tables.values():
            table[_DOWNWALK_START:, _MIDDLE] = np.nan
        text = "The switching paper's Figure 6: visits an episode, off the exploit policy's path."
        sections.append(Section("Downwalk", text, {"downwalk": _heat_maps(tables)}))
    if tables := visits("gridworld"):
        greedy = np.array(last[next(iter(tables)), "gridworld"].measures.greedy)
        text = "The switching paper's Figure 10: each cell's greedy action, and visits an episode."
        figures = {"gridworld": _arrows(greedy), "gridworld-visits": _heat_maps(tables)}
        sections.append(Section("Gridworld", text, figures))
    return sections


def _heat_maps(tables: Mapping[str, np.ndarray]) -> Figure:
    """Draw each policy's grid of visits per episode, on one colour scale. NaN cells are grey."""
    figure, axes = panels(len(tables), columns=4, height=3.4)
    colours = mpl.colormaps["viridis"].with_extremes(bad="#d0d3d9")
    highest = max(np.nanmax(table) for table in tables.values()) or 1
    for panel, (policy, table) in zip(axes, tables.items(), strict=True):
        image = panel.imshow(table, colours, vmin=0, vmax=highest, aspect="auto")
        panel.set(title=wrapped(policy), xlabel="column", ylabel="row")
        panel.locator_params(integer=True)
    figure.colorbar(image, ax=axes, label="visits an episode")
    return figure


def _arrows(greedy: np.ndarray) -> Figure:
    """Draw a grid of greedy actions, as an arrow in each cell."""
    figure, [axes] = panels(height=4.2)
    for action, (down, right) in enumerate(MOVES):
        rows, columns = np.nonzero(greedy == action)
        arrows = np.full(len(rows), right), np.full(len(rows), -down)
        size: dict[str, Any] = {"units": "x", "scale": 1.3, "width": 0.12, "headwidth": 4}
        axes.quiver(columns, rows, *arrows, color=COLOURS[action + 1], pivot="middle", **size)
    axes.set(aspect="equal", xlabel="column", ylabel="row", xlim=(-1, 11), ylim=(len(greedy), -1))
    axes.locator_params(integer=True)
    return figure
