"""Write learning curves and diagnostics as TensorBoard logs."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from longstride.agents.log import CURVE_POINTS, RunLog
from longstride.runtime.record import Curve, Labels, Measures


def log_folder(run_folder: Path, key: str, labels: Labels) -> Path:
    """Return the folder for a trial's TensorBoard logs, named after its labels and its key."""
    words = [labels.env, labels.learner, labels.role, labels.macro, labels.explore]
    if labels.durations != 1:
        words.append(f"durations {labels.durations}")
    if labels.repeat != 1:
        words.append(f"repeat {labels.repeat}")
    name = re.sub(r"[^\w,+=-]+", "_", " ".join(filter(None, words)))[:150]
    return run_folder.absolute() / "tensorboard" / name / key


def write_curves(folder: Path, budget: int, measures: Measures) -> None:
    """Write all the curves of a finished trial of `budget` steps as TensorBoard logs."""
    _write(folder, budget, _by_tag(measures))


def curve_writer(folder: Path, log: RunLog) -> Callable[[], None]:
    """Return a function that writes to TensorBoard the curve points added since its last call."""
    written = 0

    def write_new_points() -> None:
        nonlocal written
        if len(log.curve) > written:
            to_come = [None] * (CURVE_POINTS - len(log.curve))
            curves = {tag: [*curve, *to_come] for tag, curve in _by_tag(log).items()}
            _write(folder, log.total_steps, curves, start=written)
            written = len(log.curve)

    return write_new_points


def _by_tag(source: Measures | RunLog) -> dict[str, Curve]:
    """Return a run's curves by their TensorBoard tags."""
    curves = {"mean_return": source.curve, "macro_share": source.macro_curve}
    for name, curve in (source.diagnostics or {}).items():
        curves[f"diagnostics/{name}"] = curve
    return curves


def _write(folder: Path, budget: int, curves: Mapping[str, Curve], start: int = 0) -> None:
    """Write each curve from index `start` on, with its points spread evenly over `budget` steps."""
    from tensorboard.summary import Writer

    writer = Writer(str(folder))
    for tag, curve in curves.items():
        for i in range(start, len(curve)):
            if curve[i] is not None:
                writer.add_scalar(tag, curve[i], (i + 1) * budget // len(curve))
    writer.close()
