"""Draw the four Doom maps from their map data: python docs/floor_plans.py"""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection

from longstride.envs.doom_maps import floor_plan
from longstride.envs.registration import DOOMS
from longstride.report.figures import COLOURS, panels, style

with style():
    figure, axes = panels(len(DOOMS), columns=4, height=2.0)
    for each, task in zip(axes, DOOMS, strict=True):
        plan = floor_plan(task)
        each.add_collection(LineCollection(plan.walls, colors=COLOURS[0], linewidths=1.2))
        each.plot(*np.transpose(plan.spawns), "o", color=COLOURS[1], markersize=3.5)
        if plan.angle is not None:
            facing = np.cos(np.radians(plan.angle)), np.sin(np.radians(plan.angle))
            each.quiver(*plan.spawns[0], *facing, color=COLOURS[1], scale=15, width=0.01)
        each.plot(*plan.goal, "*", color=COLOURS[2], markersize=9)
        each.set(title=task, aspect="equal", xlim=(130, 1340), ylim=(-1000, 160))
        each.set_axis_off()
    figure.savefig(
        Path(__file__).parent / "figures" / "doom-maps.png", dpi=130, bbox_inches="tight"
    )
