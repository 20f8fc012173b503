"""Define the ask/tell protocol of a search strategy, and the functions that drive a strategy."""

import numbers
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from longstride.errors import StudyError
from longstride.macros.parsing import Macro

DEFAULT_STRATEGY = "surrogate"
MIN_LENGTH = 2
Scores = Sequence[float | None]  # None where a trial failed or finished no episode


@dataclass(frozen=True)
class SearchSpace:
    """The set of macros of 2 to `max_length` actions. `start_from` holds those to try first."""

    n_actions: int
    max_length: int
    start_from: tuple[Macro, ...] = ()

    def random_macro(self, rng: np.random.Generator, length: int | None = None) -> Macro:
        """Draw a macro of uniformly random actions, of a random length unless one is given."""
        length = length or int(rng.integers(MIN_LENGTH, self.max_length + 1))
        return tuple(rng.integers(self.n_actions, size=length).tolist())

    def holds(self, macro: Macro) -> bool:
        """Tell whether a macro has an allowed length and only valid action indices."""
        return MIN_LENGTH <= len(macro) <= self.max_length and all(
            isinstance(action, numbers.Integral) and 0 <= action < self.n_actions
            for action in macro
        )


class Strategy(Protocol):
    """An ask/tell search over macros, which is made as `Strategy(space, rng, **settings)`.

    Its randomness must all come from `rng`. It is never told the budget, so a search resumes, or
    goes on to a larger budget, by replaying its stored scores.
    """

    def ask(self) -> Sequence[Macro]:
        """Return the macros to train next, one run each. An empty list ends the search."""

    def tell(self, macros: Sequence[Macro], scores: Scores) -> None:
        """Record the score of one run of each of `macros`, which the last `ask` proposed.

        If the budget ran out, `macros` has only the first few of the proposals.
        """

    def best(self) -> Macro | None:
        """Return the winner so far, or None if no macro has a score."""


def proposals(strategy: Strategy, space: SearchSpace, budget: int) -> Iterator[list[Macro]]:
    """Yield the batches of macros that a strategy asks for, until `budget` runs have been proposed.

    The caller must tell the strategy each batch's scores before taking the next batch.
    """
    while budget and (asked := list(strategy.ask())[:budget]):
        yield [_checked(macro, space) for macro in asked]
        budget -= len(asked)


def winner_of(strategy: Strategy, space: SearchSpace) -> Macro | None:
    """Return the strategy's best macro, checked to lie in the space, or None if it has none."""
    best = strategy.best()
    return None if best is None else _checked(best, space)


def _checked(macro: Macro, space: SearchSpace) -> Macro:
    """Return the macro as a tuple of ints, or raise a StudyError if it is outside the space."""
    if not space.holds(tuple(macro)):
        raise StudyError(
            f"The strategy proposed {macro!r}, but a macro has {MIN_LENGTH} to "
            f"{space.max_length} actions, each from 0 to {space.n_actions - 1}."
        )
    return tuple(map(int, macro))


def best_by_mean(runs: Iterable[tuple[Macro, float | None]]) -> Macro | None:
    """Return the macro with the highest mean score over its runs, or None if no run has a score."""
    scores = defaultdict(list)
    for macro, score in runs:
        if score is not None:
            scores[macro].append(score)
    return max(scores, key=lambda macro: statistics.fmean(scores[macro]), default=None)
