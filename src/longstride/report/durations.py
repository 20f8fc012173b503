"""The section that shows which durations agents chose, and how that changed as they trained."""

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
    """Return the section, or none if no variant has durations."""
    timed = {
        name: [e for e in runs if e.measures.duration_curve] for name, runs in variants.items()
    }
    if not (shown := [(name, runs) for name, runs in timed.items() if runs][:_MOST_PANELS]):
        return []
    figure, axes = panels(len(shown), columns=2, height=2.4)
    rows: list[Sequence[str]] = []
    for each, (name, runs) in zip(axes, shown, strict=True):
        labels = runs[0].labels
        lengths = [str(labels.repeat * d) for d in durations_up_to(labels.durations)]
        shares = np.mean([run.measures.duration_curve for run in runs], axis=0)
        colours = mpl.colormaps["viridis"](np.linspace(0, 0.95, len(lengths)))
        edges = np.linspace(0, labels.steps, len(shares) + 1)
        each.stackplot(
            edges, np.vstack([shares, shares[-1:]]).T, labels=lengths, colors=colours, step="post"
        )
        each.set(xlim=(0, labels.steps), ylim=(0, 1), title=wrapped(name))
        each.set(xlabel="primitive steps", ylabel="share of the steps")
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.yaxis.set_major_formatter(PercentFormatter(1))
        each.legend(title="duration", reverse=True, loc="center left", bbox_to_anchor=(1, 0.5))
        ends = zip(lengths, map(percent, shares[0]), map(percent, shares[-1]), strict=True)
        rows += [*filter(None, [name]), *ends]
    text = (
        "The share of training's steps that were spent in actions of each duration, as a mean over "
        "seeds. Training samples them, so the deployed agent may use fewer."
    )
    table = Table(["Duration", "In the first tenth", "In the last tenth"], rows)
    return [Section("Durations", text, {"durations": figure}, table)]
