"""The style of all figures, and the plots that several reports share."""

import contextlib
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from longstride.runtime.record import Record
from longstride.stats.intervals import Estimate, curve_interval, mean_interval

# Okabe and Ito's colours, which colour-blind readers can tell apart, after grey for the baseline.
COLOURS = ("#555b66", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A $ in a user's name must not start a formula.
    "text.usetex": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Apply the reports' Matplotlib style within the block, and hide warnings of missing glyphs."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(count: int = 1, *, columns: int = 3, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its `count` axes, in a grid that is at most `columns` wide.

    `height` is that of one row, in inches.
    """
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width = 7.0 if columns == 1 else 9.6
    figure = Figure(figsize=(width, height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def line_style(series: int) -> dict[str, Any]:
    """Return the colour and dashes of the series with this index. The baseline, 0, is grey."""
    dashes = _DASHES[series // len(COLOURS) % len(_DASHES)]
    return {"color": COLOURS[series % len(COLOURS)], "linestyle": dashes}


def short(label: str, width: int = 60) -> str:
    """Cut a label to at most `width` characters, and end it with an ellipsis if it was longer."""
    return label if len(label) <= width else f"{label[: width - 1]}…"


def wrapped(title: str, width: int = 40) -> str:
    """Break a title into lines of `width` characters, after cutting it to about three lines."""
    return textwrap.fill(short(title, 3 * width), width)


def legend(figure: Figure) -> None:
    """Draw one legend under all panels, with an entry for each distinct `gid` of their lines."""
    lines = {line.get_gid(): line for axes in figure.axes for line in axes.lines if line.get_gid()}
    labels = [short(str(label)) for label in lines]
    if labels:
        columns = max(1, int(figure.get_figwidth() * 13) // (max(map(len, labels)) + 8))
        figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=columns)


def band(axes: Axes, x: Any, estimates: Sequence[Estimate], label: str, **style: Any) -> None:
    """Plot the means of `estimates` against `x`, and shade their confidence intervals.

    Estimates without a mean are skipped. `label` is stored as the line's `gid`, where `legend`
    finds it.
    """
    mean, low, high = np.array([(e.mean, e.low, e.high) for e in estimates], dtype=float).T
    known = np.isfinite(mean)
    marker = "o" if known.sum() <= 12 else None
    x = np.asarray(x)[known]
    axes.plot(x, mean[known], gid=label, marker=marker, markersize=4, linewidth=1.6, **style)
    if len(x) == 1:
        axes.vlines(x, low[known], high[known], color=style["color"], alpha=0.3, linewidth=6)
    axes.fill_between(x, low[known], high[known], color=style["color"], alpha=0.16, linewidth=0)


def seed_scores(
    axes: Axes,
    scores: Mapping[str, Sequence[float | None]],
    series: Mapping[str, int] | None = None,
) -> None:
    """Plot a row for each variant, with a dot for each seed's score, and the mean's interval.

    `series` gives the index of each variant's colour. By default that is the number of its row.
    """
    for y, (name, values) in enumerate(scores.items()):
        colour, mean = line_style(series[name] if series else y)["color"], mean_interval(values)
        spread = np.linspace(-0.18, 0.18, len(values)) if len(values) > 1 else np.zeros(len(values))
        axes.plot(np.array(values, dtype=float), y + spread, "o", color=colour, markersize=4)
        middle, low, high = np.array([mean.mean, mean.low, mean.high], dtype=float)
        axes.plot([low, high], [y, y], color=colour, linewidth=7, alpha=0.25, solid_capstyle="butt")
        axes.plot([middle], [y], "|", color=colour, markersize=16)
    axes.set_yticks(range(len(scores)), [wrapped(name, 24) for name in scores])
    axes.set(xlabel="score of each seed", ylim=(len(scores) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)


def curve_band(
    axes: Axes, curves: Sequence[Sequence[float | None]], steps: int, label: str, **style: Any
) -> None:
    """Plot the mean of several curves with its 95% interval. Their points divide `steps` evenly."""
    points = len(curves[0])
    x = np.arange(1, points + 1) * steps / points
    band(axes, x, curve_interval(curves), label, **style)
    axes.set_xlim(0, steps * 1.02)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def learning_curve(
    axes: Axes, records: Sequence[Record], label: str, name: str = "curve", **style: Any
) -> None:
    """Plot the mean learning curve of some runs with its 95% interval, and label the axes.

    `name` is the measure to plot: "curve" for the return, or "macro_curve" for the share of
    decisions that picked a macro. Nothing is drawn if no run has that curve.
    """
    if not (curves := [curve for each in records if (curve := getattr(each.measures, name))]):
        return
    labels = records[0].labels
    curve_band(axes, curves, labels.steps, label, **style)
    axes.set_xlabel("decisions" if labels.step_unit == "decision" else "primitive steps")
    if name == "curve":
        is_deployed = labels.metric == "evaluation"
        axes.set_ylabel("evaluation return" if is_deployed else "return (last 100 episodes)")
    else:
        axes.set_ylabel("decisions that were a macro")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(0, 1)
