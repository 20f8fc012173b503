"""The embedding and evaluation effects, drawn on the maze."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from longstride.report.figures import panels, short
from longstride.report.page import Section, Table
from longstride.report.wording import number
from longstride.trials.decisions import Effect

_MOST_MAPS = 6
_TITLES = {"decisions_saved": "decisions saved", "value_change": "change in value"}


def effect_sections(effects: Sequence[Effect]) -> list[Section]:
    if not effects:
        return []
    rows = [
        [e.env, e.macro, " → ".join(map(number, e.decisions)), " → ".join(map(number, e.values))]
        for e in effects
    ]
    # Tasks that differ only in their start have one map.
    first = {repr(each.map): each for each in reversed(effects) if each.map}
    maps = [each for each in effects if each in first.values()][:_MOST_MAPS]
    text = (
        f"Exact, by value iteration with gamma {effects[0].gamma}, discounted by "
        f"{effects[0].discount}. The table gives the fewest decisions from the start to the "
        "goal (the embedding effect) and the start's optimal value (the evaluation effect), "
        "without and with the macro."
    )
    if maps:
        text += " A cell is the mean over its headings."
    table = Table(["Environment", "Macro", "Decisions to the goal", "Value"], rows)
    return [Section("The two effects", text, {"effects": _draw(maps)} if maps else {}, table)]


def _draw(effects: Sequence[Effect]) -> Figure:
    figure, axes = panels(2 * len(effects), columns=2)
    colours = mpl.colormaps["YlGnBu"].with_extremes(bad="#d0d3d9")
    cases = [(effect, name) for effect in effects for name in _TITLES]
    for each, (effect, name) in zip(axes, cases, strict=True):
        assert effect.map is not None
        image = each.imshow(np.array(getattr(effect.map, name), dtype=float), cmap=colours)
        each.plot(*effect.map.goal[::-1], "*", color="#d55e00", markersize=11)
        each.set_title(f"{short(effect.macro, 48)}\non {effect.env}", fontsize=8)
        each.set_axis_off()
        figure.colorbar(image, ax=each, label=_TITLES[name], shrink=0.8)
    return figure
