"""Draw the figures of the README and of results.md from run folders.

python docs/result_figures.py RUNS    # holds demo, macro-maze, switching-walks and exploration
"""

import sys
from pathlib import Path

import longstride
from longstride.report.build import page_of
from longstride.report.figures import style
from longstride.runs.folder import RunFolder

# Each picture's run folder, and the figure of its report.
PICTURES = {
    "demo": ("demo", "confirmation"),
    "maze-validate": ("macro-maze/validate", "curves"),
    "maze-reuse": ("macro-maze/reuse", "curves"),
    "maze-transfer": ("macro-maze/transfer", "curves"),
    "cliffwalk": ("switching-walks/cliffwalk", "cliffwalk"),
    "downwalk": ("switching-walks/downwalk", "downwalk"),
    "gridworld": ("switching-walks/gridworld", "gridworld"),
    "deep-sea": ("exploration/deep-sea", "curves"),
    "maze-explorers": ("exploration/maze", "curves"),
}

with style():
    for picture, (run, name) in PICTURES.items():
        folder = RunFolder(Path(sys.argv[1], run))
        page = page_of(folder, longstride.load(folder.path), folder.entries())
        [figure] = (part.figures[name] for part in page.sections if name in part.figures)
        figure.savefig(Path(__file__).parent / "figures" / f"{picture}.png", dpi=100)
