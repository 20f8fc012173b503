"""The embedding and evaluation effects, drawn on the maze."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from longstride.report.figures import panels, short
from longstride.report.page import Section, Table
from longstride.results.wording import number

_MOST_MAPS = 6
_TITLES = {"decisions_saved": "decisions saved", "value_change": "change in value"}


def effect_sections(records: Sequence[Mapping[str, Any]]) -> list[Section]:
    if not records:
        return []
    rows = [
        [
            r["env"],
            r["macro"],
            *(" → ".join(map(number, r[key])) for key in ("decisions", "values")),
        ]
        for r in records
    ]
    # Tasks that differ only in their start have one map.
    drawn = {json.dumps(r["map"]): r for r in reversed(records) if "map" in r}
    maps = [r for r in records if r in drawn.values()][:_MOST_MAPS]
    text = (
        f"Exact, by value iteration with gamma {records[0]['gamma']}, discounted by "
        f"{records[0]['discount']}. The table gives the fewest decisions from the start to the "
        "goal (the embedding effect) and the start's optimal value (the evaluation effect), "
        "without and with the macro." + " A cell is the mean over its headings." * bool(maps)
    )
    table = Table(["Environment", "Macro", "Decisions to the goal", "Value"], rows)
    return [Section("The two effects", text, {"effects": _draw(maps)} if maps else {}, table)]


def _draw(records: Sequence[Mapping[str, Any]]) -> Figure:
    figure, axes = panels(2 * len(records), columns=2)
    colours = mpl.colormaps["YlGnBu"].with_extremes(bad="#d0d3d9")
    cases = [(record, name) for record in records for name in _TITLES]
    for each, (record, name) in zip(axes, cases, strict=True):
        image = each.imshow(np.array(record["map"][name], dtype=float), cmap=colours)
        each.plot(*record["map"]["goal"][::-1], "*", color="#d55e00", markersize=11)
        each.set_title(f"{short(record['macro'], 48)}\non {record['env']}", fontsize=8)
        each.set_axis_off()
        figure.colorbar(image, ax=each, label=_TITLES[name], shrink=0.8)
    return figure
