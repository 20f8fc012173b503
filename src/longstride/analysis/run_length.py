"""Whether runs were too short, or too long, for their scores to tell variants apart."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from longstride.analysis.intervals import present
from longstride.analysis.verdicts import gain, verdict

Curves = Sequence[Sequence[float | None]]  # one a seed

_SETTLED_BY = 0.6  # of the budget
_SETTLED_WITHIN = 0.05  # of the whole rise


def diagnose(variants: Sequence[Curves]) -> Literal["too short", "too long"] | None:
    """Too short: no variant improved on its start. Too long: all reached one level early on."""
    scored = [[curve for curve in curves if curve[-1] is not None] for curves in variants]
    if not all(scored):
        return "too short"
    if min(map(len, scored)) < 2:
        return None
    starts = [[present(curve)[0] for curve in curves] for curves in scored]
    ends = [[curve[-1] for curve in curves] for curves in scored]
    if all(verdict(gain(end, start)) != "helps" for end, start in zip(ends, starts, strict=True)):
        return "too short"

    level = max(present(end).mean() for end in ends)
    rise = level - min(np.mean(start) for start in starts)
    for curves in scored:
        late = np.array(curves, dtype=float)[:, int(_SETTLED_BY * len(curves[0])) :]
        if not np.all(late.mean(axis=0) >= level - _SETTLED_WITHIN * rise):
            return None
    return "too long"
