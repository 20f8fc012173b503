"""Measure how the time and memory of whole commands scale with workers, steps and trials.

python -m benchmarks.speed.scaling
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def timed(line: str) -> tuple[float, float]:
    """Run `longstride`, and return its wall seconds and its largest process's peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("longstride"), *line.split()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, **quiet).pid, 0)
        if status:
            raise SystemExit(f"longstride {line} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1024


def compare(title: str, template: str, first: str, second: str) -> None:
    """Time the command `template` with each of two values, and print both as a table's row."""
    (before, memory), (after, more) = (timed(template.format(each)) for each in (first, second))
    print(
        f"| {title} | `{template.format(f'{first} or {second}')}` | {before:.1f} s, {after:.1f} s "
        f"| {max(after / before, before / after):.2f} | {memory:.0f}, {more:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Change | Command | Wall time | Ratio | Peak MiB |\n|---|---|---|---|---|")
    compare("Workers", "compare maze --seeds 40 --episodes 0 --workers {}", "1", "2")
    compare("Steps", "train maze --steps {}", "100k", "1M")
    compare("Trials", "compare gridworld --learner q --steps 4k --seeds {}", "50", "500")
    print(f"\n--help: {median(timed('--help')[0] for _ in range(9)):.2f} s")
