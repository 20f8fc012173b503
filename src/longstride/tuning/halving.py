"""The arithmetic of successive halving (Jamieson and Talwalkar 2016), apart from any training.

All entries of a bracket train to the first rung. The better ones are promoted to the next rung, and
the last rung is a whole run. `RULE`, which `tune` uses, has two rungs: every entry trains for half
of a run, and the better half of the entries finish it. `python -m benchmarks.tune.order` replays
this rule and others over recorded curves, which is how it was chosen.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple


class Rule(NamedTuple):
    """A schedule of successive halving: how long each rung trains, and how many entries go on."""

    rungs: tuple[float, ...] = (0.5, 1.0)  # the share of a whole run that each rung trains to
    keeps: float = 0.5  # the share of a rung's entries that are promoted

    def widths(self, first: int) -> list[int]:
        """Return the number of entries in each rung, if the first rung has `first` entries.

        >>> Rule((0.2, 0.5, 1.0), 0.5).widths(11)
        [11, 6, 3]
        """
        return [math.ceil(first * self.keeps**rung) for rung in range(len(self.rungs))]

    def cost(self, first: int, can_resume: bool = True) -> float:
        """Return the whole runs' worth of steps that a bracket of `first` entries takes.

        If runs `can_resume`, a promoted entry pays only for its further steps. Otherwise it starts
        again from step 0 at each rung.
        """
        further = [after - before for before, after in itertools.pairwise((0, *self.rungs))]
        lengths = further if can_resume else self.rungs
        return sum(
            width * length for width, length in zip(self.widths(first), lengths, strict=True)
        )

    def most_entries(self, budget: float, can_resume: bool = True) -> int:
        """Return the most entries that `budget` whole runs can pay for, and at least 1."""
        return next(n for n in itertools.count(1) if self.cost(n + 1, can_resume) > budget + 1e-9)


RULE = Rule()


def ranking(standings: Sequence[tuple[float, ...]]) -> list[int]:
    """Return the indices of `standings` from best to worst. A tie goes to the earlier index.

    A standing is a tuple of a score and its tie-breakers, where higher is better.

    >>> ranking([(0, 0), (5, 1), (0, 0), (0, 2)])
    [1, 3, 0, 2]
    """
    return sorted(range(len(standings)), key=standings.__getitem__, reverse=True)


def promoted(standings: Sequence[tuple[float, ...]], count: int) -> list[int]:
    """Return the indices of the `count` entries that go on to the next rung, in ascending order.

    An entry whose score is minus infinity has failed, and is never promoted. Otherwise entry 0 is
    always promoted if `count` is above 1. It was the most promising before any run, and with sparse
    rewards the early scores are mostly luck.

    >>> promoted([(0,), (5,), (1,), (3,)], 3)
    [0, 1, 3]
    """
    best = [index for index in ranking(standings) if standings[index][0] > -math.inf]
    if count > 1 and 0 in best:
        best.sort(key=lambda index: index != 0)
    return sorted(best[:count])
