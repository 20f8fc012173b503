"""The rule of successive halving (Jamieson and Talwalkar 2016), as plain arithmetic.

All entries of a bracket train to the first rung. The better part goes on to the next, and so on
until the last rung, which is a whole run. `python -m benchmarks.tune.order` replays this rule over
recorded curves, which is how its parameters were chosen.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple


class Rule(NamedTuple):
    rungs: tuple[float, ...] = (0.5, 1.0)  # as shares of a run
    keeps: float = 0.5  # the share of a rung's entries that go on

    def widths(self, first: int) -> list[int]:
        """Return the number of entries in each rung.

        >>> Rule((0.2, 0.5, 1.0), 0.5).widths(11)
        [11, 6, 3]
        """
        return [math.ceil(first * self.keeps**rung) for rung in range(len(self.rungs))]

    def cost(self, first: int, can_go_on: bool = True) -> float:
        """Return the runs' worth of steps that a bracket of so many entries takes.

        A learner whose runs can't go on has to start again at each rung.
        """
        lengths = [after - before for before, after in itertools.pairwise((0, *self.rungs))]
        return sum(
            map(
                math.prod,
                zip(self.widths(first), lengths if can_go_on else self.rungs, strict=True),
            )
        )

    def most_entries(self, budget: float, can_go_on: bool = True) -> int:
        """Return the most entries, but at least one, whose bracket fits in so many runs."""
        return next(n for n in itertools.count(1) if self.cost(n + 1, can_go_on) > budget + 1e-9)


RULE = Rule()


def ranking(standings: Sequence[tuple[float, ...]]) -> list[int]:
    """Return the indices from the best standing to the worst. Of equals, the earlier is better.

    >>> ranking([(0, 0), (5, 1), (0, 0), (0, 2)])
    [1, 3, 0, 2]
    """
    return sorted(range(len(standings)), key=standings.__getitem__, reverse=True)


def promoted(standings: Sequence[tuple[float, ...]], count: int) -> list[int]:
    """Return the indices of the `count` entries that go on, in their present order.

    The first entry keeps its place if there are several, unless it has failed. It is the best bet
    before any run, and with sparse rewards the early scores are mostly luck.

    >>> promoted([(0,), (5,), (1,), (3,)], 3)
    [0, 1, 3]
    """
    best = [index for index in ranking(standings) if standings[index][0] > -math.inf]
    if count > 1 and 0 in best:
        best.sort(key=lambda index: index != 0)
    return sorted(best[:count])
