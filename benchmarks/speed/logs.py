"""Time `longstride verdict` on the logs of 100 runs of 100,000 episodes each.

python -m benchmarks.speed.logs
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.scaling import timed

if __name__ == "__main__":
    returns = np.random.default_rng(0).normal(size=100_000).cumsum()
    rows = "".join(f"{value:.6f},200,{i / 7:.6f}\n" for i, value in enumerate(returns))
    with tempfile.TemporaryDirectory() as folder:
        for run in range(100):
            (path := Path(folder, f"{'ab'[run % 2]}{run}")).mkdir()
            (path / "monitor.csv").write_text('#{"t_start": 0}\nr,l,t\n' + rows)
        print("{:.1f} s, {:.0f} MiB".format(*timed(f"verdict a={folder}/a* b={folder}/b*")))
