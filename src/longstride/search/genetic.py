"""Search with the macro paper's genetic algorithm: Algorithm 1, with the operators S3 and S4."""

from collections.abc import Sequence

import numpy as np

from longstride.inputs import Count, Model, PositiveCount
from longstride.macros.parsing import Macro
from longstride.search.strategy import MIN_LENGTH, Scores, SearchSpace


class GeneticSettings(Model):
    """The sizes of the genetic algorithm's population and of each generation's mutations."""

    retained: PositiveCount = 8  # the paper's q: the number of best macros that survive
    appended: PositiveCount = 5  # the paper's q+: the number of mutants with one more action
    altered: Count = 3  # the paper's q*: the number of mutants with a new first action


class Genetic:
    """A search strategy that keeps the best macros so far, and proposes mutations of them.

    The line numbers in the comments are those of the macro paper's Algorithm 1.
    """

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: int) -> None:
        self._space = space
        self._rng = rng
        self._settings = GeneticSettings(**settings)
        # The population and its scores, best first. The paper calls them Q and F_Q.
        self.retained: list[tuple[Macro, float | None]] = []

    def ask(self) -> list[Macro]:
        if self.retained:  # mutation, lines 25 to 32
            appended = [self._append(macro) for macro in self._parents(self._settings.appended)]
            altered = [self._alter(macro) for macro in self._parents(self._settings.altered)]
            return appended + altered
        # initialisation, line 10
        known = self._space.start_from
        missing = self._settings.appended + self._settings.altered - len(known)
        return [*known, *(self._space.random_macro(self._rng, MIN_LENGTH) for _ in range(missing))]

    def tell(self, macros: Sequence[Macro], scores: Scores) -> None:
        # selection, lines 22 and 23
        candidates = [*self.retained, *zip(macros, scores, strict=True)]
        candidates.sort(key=lambda pair: np.inf if pair[1] is None else -pair[1])
        self.retained = candidates[: self._settings.retained]

    def best(self) -> Macro | None:
        return next((macro for macro, score in self.retained if score is not None), None)

    def _parents(self, count: int) -> list[Macro]:
        """Draw up to `count` macros from the population at random, without replacement."""
        return [self.retained[i][0] for i in self._rng.permutation(len(self.retained))[:count]]

    def _append(self, macro: Macro) -> Macro:
        """Append a random action, within the length limit (Algorithm S3)."""
        return (*macro, self._random_action())[: self._space.max_length]

    def _alter(self, macro: Macro) -> Macro:
        """Replace the first action with a random one (Algorithm S4)."""
        return (self._random_action(), *macro[1:])

    def _random_action(self) -> int:
        return int(self._rng.integers(self._space.n_actions))
