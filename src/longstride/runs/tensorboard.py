"""Learning curves as TensorBoard logs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.learners.log import CURVE_POINTS

Curve = Sequence[float | None]


def log_folder(run_folder: Path, labels: Mapping[str, Any]) -> Path:
    words = [labels.get(key) for key in ("env", "learner", "role", "macro", "explore")]
    name = re.sub(r"[^\w,+=-]+", "_", " ".join(filter(None, words)))[:150]
    return run_folder.absolute() / "tensorboard" / name / labels["trial"]


def write_points(folder: Path, budget: int, returns: Curve, shares: Curve, start: int = 0) -> None:
    """Log the curves from their point `start` on."""
    from tensorboard.summary import Writer

    writer = Writer(str(folder))
    for i in range(start, len(returns)):
        for tag, curve in [("mean_return", returns), ("macro_share", shares)]:
            if curve[i] is not None:
                writer.add_scalar(tag, curve[i], (i + 1) * budget // CURVE_POINTS)
    writer.close()
