"""Learning curves as TensorBoard logs."""

import re
from collections.abc import Callable
from pathlib import Path

from longstride.agents.log import CURVE_POINTS, TrainingLog
from longstride.runtime.record import Curve, Labels


def log_folder(run_folder: Path, key: str, labels: Labels) -> Path:
    words = [labels.env, labels.learner, labels.role, labels.macro, labels.explore]
    if labels.durations != 1:
        words.append(f"durations {labels.durations}")
    if labels.repeat != 1:
        words.append(f"repeat {labels.repeat}")
    name = re.sub(r"[^\w,+=-]+", "_", " ".join(filter(None, words)))[:150]
    return run_folder.absolute() / "tensorboard" / name / key


def write_points(
    folder: Path, budget: int, returns: Curve, shares: Curve, points: int, start: int = 0
) -> None:
    """Log the curves from their point `start` on."""
    from tensorboard.summary import Writer

    writer = Writer(str(folder))
    for i in range(start, len(returns)):
        for tag, curve in [("mean_return", returns), ("macro_share", shares)]:
            if curve[i] is not None:
                writer.add_scalar(tag, curve[i], (i + 1) * budget // points)
    writer.close()


def curve_writer(folder: Path, log: TrainingLog) -> Callable[[], None]:
    written = 0

    def write_new_points() -> None:
        nonlocal written
        if len(log.curve) > written:
            write_points(folder, log.total_steps, log.curve, log.macro_curve, CURVE_POINTS, written)
            written = len(log.curve)

    return write_new_points
