"""Draw each seed's curve that `benchmarks.doom` has kept: python docs/doom_figure.py"""

import csv
from pathlib import Path

from longstride.report.figures import curve_band, legend, line_style, panels, style

DOCS = Path(__file__).parent
STEPS = 2_000_000
NAMES = {
    "no macro": "no macro",
    "MOVE_FORWARD,MOVE_FORWARD,TURN_RIGHT": "the paper's macro",
    "MOVE_FORWARD,MOVE_FORWARD,MOVE_FORWARD": "three moves forward",
}
CHOSE_THE_SETTINGS = ("doom", "1530503807")  # a task and a seed

_, *rows = csv.reader((DOCS.parent / "benchmarks/results/doom-curves.csv").read_text().splitlines())
rows = [row for row in rows if (row[0], row[3]) != CHOSE_THE_SETTINGS]
tasks = sorted({(env, learner) for env, learner, *_ in rows})

with style():
    figure, axes_of_tasks = panels(len(tasks))
    for env, learner, variant, _, *points in rows:
        axes = axes_of_tasks[tasks.index((env, learner))]
        returns = [float(point) if point else None for point in points]
        curve_band(axes, [returns], STEPS, NAMES[variant], **line_style(list(NAMES).index(variant)))
    for axes, (env, learner) in zip(axes_of_tasks, tasks, strict=True):
        axes.set(title=f"{learner} on {env}", ylim=(-0.25, 1))
        axes.set(xlabel="primitive steps", ylabel="return (last 100 episodes)")
    legend(figure)
    figure.savefig(DOCS / "figures" / "doom-overnight.png", dpi=100)
