"""Time `longstride behavior` on a CSV file of a million logged steps.

python -m benchmarks.speed.traces
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.scaling import timed

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows = (
        f"policy{i // 500_000},{i // 500},{'explore' if x < 0.1 else 'exploit'},{i % 6},{x:.4f}\n"
        for i, x in enumerate(rng.random(10**6))
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.csv")
        path.write_text("policy,episode,mode,action,reward\n" + "".join(rows))
        print("{:.1f} s, {:.0f} MiB".format(*timed(f"behavior --traces {path}")))
