"""The report's section on how long agents chose to hold their actions as they trained."""

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import EngFormatter, PercentFormatter

from longstride.macros.durations import durations_up_to
from longstride.report.figures import panels, wrapped
from longstride.report.page import Section, Table
from longstride.report.wording import percent
from longstride.runtime.record import Record

_MOST_PANELS = 8


def duration_sections(variants: Mapping[str, Sequence[Record]]) -> list[Section]:
    """Return a list with the section that shows each duration's share of the steps over training.

    `variants` has the runs of each variant, by its name. Each variant whose agent picks durations
    gets a panel, up to eight. The list is empty if there is no such variant.
    """
    with_durations = {
        name: [run for run in runs if run.measures.duration_curve]
        for name, runs in variants.items()
    }
    shown = [(name, runs) for name, runs in with_durations.items() if runs][:_MOST_PANELS]
    if not shown:
        return []
    figure, all_axes = panels(len(shown), columns=2, height=2.4)
    rows: list[Sequence[str]] = []
    for axes, (name, runs) in zip(all_axes, shown, strict=True):
        labels = runs[0].labels
        lengths = [str(labels.repeat * d) for d in durations_up_to(labels.durations)]
        shares = np.mean([run.measures.duration_curve for run in runs], axis=0)
        colours = mpl.colormaps["viridis"](np.linspace(0, 0.95, len(lengths)))
        edges = np.linspace(0, labels.steps, len(shares) + 1)
        axes.stackplot(
            edges, np.vstack([shares, shares[-1:]]).T, labels=lengths, colors=colours, step="post"
        )
        axes.set(xlim=(0, labels.steps), ylim=(0, 1), title=wrapped(name))
        axes.set(xlabel="primitive steps", ylabel="share of the steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(title="duration", reverse=True, loc="center left", bbox_to_anchor=(1, 0.5))
        ends = zip(lengths, map(percent, shares[0]), map(percent, shares[-1]), strict=True)
        if name:
            rows.append(name)  # A row that is a single string is a heading.
        rows += ends
    text = (
        "The share of training's steps that were spent in actions of each duration, as a mean over "
        "seeds. Training samples them, so the deployed agent may use fewer."
    )
    table = Table(["Duration", "In the first tenth", "In the last tenth"], rows)
    return [Section("Durations", text, {"durations": figure}, table)]
