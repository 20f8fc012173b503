"""Draw the figures of the README and of results.md from run folders.

python docs/result_figures.py RUNS    # a picture whose run folder has not finished stays as it is
"""

import sys
from pathlib import Path

import longstride
from longstride.dispatch import page_of
from longstride.report.figures import style
from longstride.runtime.folder import RunFolder, open_run

# Each picture's run folder, and the figure of its report.
PICTURES = {
    "demo": ("demo", "confirmation"),
    "race": ("demo", "race"),
    "maze-validate": ("macro-maze/validate", "curves"),
    "maze-reuse": ("macro-maze/reuse", "curves"),
    "maze-transfer": ("macro-maze/transfer", "curves"),
    "cliffwalk": ("switching-walks/cliffwalk", "cliffwalk"),
    "downwalk": ("switching-walks/downwalk", "downwalk"),
    "gridworld": ("switching-walks/gridworld", "gridworld"),
    "deep-sea": ("exploration/deep-sea", "curves"),
    "maze-explorers": ("exploration/maze", "curves"),
    "breakout": ("breakout", "curve"),
    "maze-sparsity": ("macro-maze/sparsity", "curves"),
    "minatar-a2c": ("macro-minatar/validate-a2c", "curves"),
    "minatar-ppo": ("macro-minatar/validate-ppo", "curves"),
    "minatar-explorers": ("switching-minatar/training", "curves"),
    "minatar-terminal": ("switching-minatar/behavior", "terminal-states"),
    "minatar-early": ("switching-minatar/behavior", "early-exploration"),
    "minatar-return": ("switching-minatar/behavior", "concentrated-return"),
    "minatar-entropy": ("switching-minatar/behavior", "post-exploration-entropy"),
    "minatar-top": ("switching-minatar/behavior", "top-exploitation"),
}

with style():
    for picture, (run, name) in PICTURES.items():
        folder = RunFolder(Path(sys.argv[1], run))
        if not folder.decisions().finished:
            continue
        stored = open_run(folder.path)
        page = page_of(longstride.load(folder.path), stored)
        [figure] = (part.figures[name] for part in page.sections if name in part.figures)
        figure.savefig(Path(__file__).parent / "figures" / f"{picture}.png", dpi=100)
