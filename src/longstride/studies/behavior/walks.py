"""The switching paper's pictures of its three grids: Figures 4, 6 and 10."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from longstride.envs.walks import MOVES
from longstride.report.figures import COLOURS, panels, wrapped
from longstride.report.page import Section
from longstride.trials.record import Record

_MIDDLE, _DOWNWALK_START = 5, 2


def walk_sections(last: Mapping[tuple[str, str], Record]) -> list[Section]:
    def visits(env: str) -> dict[str, np.ndarray]:
        found = {
            policy: record.measures.visits for (policy, each), record in last.items() if each == env
        }
        return {policy: np.array(table) for policy, table in found.items() if table}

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
    figure, axes = panels(len(tables), columns=4, height=3.4)
    colours = mpl.colormaps["viridis"].with_extremes(bad="#d0d3d9")
    highest = max(np.nanmax(table) for table in tables.values()) or 1
    for each, (policy, table) in zip(axes, tables.items(), strict=True):
        image = each.imshow(table, colours, vmin=0, vmax=highest, aspect="auto")
        each.set(title=wrapped(policy), xlabel="column", ylabel="row")
        each.locator_params(integer=True)
    figure.colorbar(image, ax=axes, label="visits an episode")
    return figure


def _arrows(greedy: np.ndarray) -> Figure:
    figure, [axes] = panels(height=4.2)
    for action, (down, right) in enumerate(MOVES):
        rows, columns = np.nonzero(greedy == action)
        arrows = np.full(len(rows), right), np.full(len(rows), -down)
        size: dict[str, Any] = {"units": "x", "scale": 1.3, "width": 0.12, "headwidth": 4}
        axes.quiver(columns, rows, *arrows, color=COLOURS[action + 1], pivot="middle", **size)
    axes.set(aspect="equal", xlabel="column", ylabel="row", xlim=(-1, 11), ylim=(len(greedy), -1))
    axes.locator_params(integer=True)
    return figure
