"""The report's section on a learner's losses, entropy and other diagnostics of training."""

from typing import NamedTuple

from matplotlib.ticker import EngFormatter

from longstride.report.figures import line_style, panels
from longstride.report.page import Section
from longstride.runtime.record import Record

# The value loss gets a log axis if it is positive and its highest value is this many times its
# lowest.
_LOG_SCALE_FROM = 100


class Diagnostic(NamedTuple):
    """The title of one diagnostic's plot, and the text that explains it to the report's reader."""

    title: str
    reading: str  # how to read its curve


DIAGNOSTICS = {
    "value_loss": Diagnostic(
        "Value loss",
        "This is the error of the value estimates against their targets. It often rises while the "
        "agent finds new rewards, but if it grows without end, lower the learning rate.",
    ),
    "q_value": Diagnostic(
        "Q-value",
        "This is the discounted return that the learner expects of the actions in its replay "
        "buffer. It should level off, and values far above any possible return mean divergence.",
    ),
    "entropy": Diagnostic(
        "Entropy",
        "This is how random the policy is, and it can be negative for continuous actions. If it "
        "collapses before the return has risen, the agent stopped exploring too soon.",
    ),
    "temperature": Diagnostic(
        "Temperature",
        "This is the weight of entropy against reward. It rises while the entropy is below "
        "target_entropy, and falls while it is above.",
    ),
    "approx_kl": Diagnostic(
        "Approximate KL",
        "This is how far an update moves the policy. If it is often above about 0.05, lower the "
        "learning rate, and if it stays near 0, the policy hardly changes.",
    ),
    "clip_fraction": Diagnostic(
        "Clip fraction",
        "This is the share of samples whose probability ratio left the clip range. If it stays "
        "above about 0.3, lower the learning rate or n_epochs.",
    ),
    "explained_variance": Diagnostic(
        "Explained variance",
        "This is the share of the returns' variance that the value function predicts. At 1 it is "
        "perfect, and at 0 or below it is no better than a constant.",
    ),
}


def diagnostic_sections(record: Record) -> list[Section]:
    """Return a list with the section that plots each diagnostic of one run over its training.

    The list is empty if the learner recorded no diagnostics.
    """
    recorded, labels = record.measures.diagnostics or {}, record.labels
    names = [name for name in DIAGNOSTICS if any(v is not None for v in recorded.get(name, ()))]
    if not names:
        return []
    figure, all_axes = panels(len(names), columns=2 if len(names) == 4 else 3, height=2.4)
    for axes, name in zip(all_axes, names, strict=True):
        interval = labels.steps / len(recorded[name])
        points = {i * interval: v for i, v in enumerate(recorded[name], 1) if v is not None}
        values = list(points.values())
        axes.plot(list(points), values, marker=".", markersize=3, linewidth=1.2, **line_style(1))
        axes.set(title=DIAGNOSTICS[name].title, xlim=(0, labels.steps * 1.02))
        axes.set_xlabel("decisions" if labels.step_unit == "decision" else "primitive steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if name == "explained_variance":
            # This has no lower bound, so one outlier would flatten the rest of the curve.
            axes.set_ylim(max(-1, min(0, *values)) - 0.05, 1.05)
        elif name == "value_loss" and 0 < _LOG_SCALE_FROM * min(values) < max(values):
            axes.set_yscale("log")
            # The default labels need math text, which is off.
            axes.yaxis.set_major_formatter("{x:g}")
    text = (
        "Each point is one update's value. Losses and Q-values are in the units of the rewards "
        "that the learner trains on, which may be normalised."
    )
    readings = dict(DIAGNOSTICS[name] for name in names)
    return [Section("Diagnostics", text, {"diagnostics": figure}, glossary=readings)]
