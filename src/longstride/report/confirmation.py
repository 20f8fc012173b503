"""The section of a report that shows a confirmation."""

from collections.abc import Mapping, Sequence

from longstride.analysis.intervals import mean_interval
from longstride.report.figures import learning_curve, legend, look, panels, seed_scores
from longstride.report.page import Section, Table
from longstride.report.wording import interval, number
from longstride.trials.record import Record, curves_of, scores_of


def confirmation_section(sides: Mapping[str, Sequence[Record]]) -> Section:
    """`sides` are the plain agent's runs and the chosen variant's, by their names."""
    has_curves = any(map(curves_of, sides.values()))
    figure, axes = panels(1 + has_curves)
    rows = []
    for i, (name, records) in enumerate(sides.items()):
        if has_curves:
            learning_curve(axes[0], records, name, **look(i))
        by_seed = [number(e.measures.score) if e.status == "done" else e.status for e in records]
        rows.append([name, interval(mean_interval(scores_of(records))), ", ".join(by_seed)])
    seed_scores(
        axes[-1], dict(zip(["plain", "chosen"], map(scores_of, sides.values()), strict=True))
    )
    legend(figure)
    return Section(
        "Confirmation",
        "The search's choice was frozen, and then trained on seeds that no search run used, as was "
        "the plain agent. Bands, bars and brackets are 95% t intervals over seeds.",
        {"confirmation": figure},
        Table(["Variant", "Mean score", "Score of each seed"], rows),
    )
