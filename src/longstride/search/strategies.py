"""List the search strategies by name, and define the two simplest: `repeat` and `random`.

Those two ignore the scores until they pick a winner.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from longstride.inputs import Model, PositiveCount
from longstride.macros.parsing import Macro
from longstride.search.genetic import Genetic, GeneticSettings
from longstride.search.strategy import Scores, SearchSpace, Strategy, best_by_mean
from longstride.search.surrogate import MacroSurrogate, SurrogateSettings


class _NonAdaptive:
    """The base of strategies whose proposals ignore the scores. The best mean score wins."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._runs: list[tuple[Macro, float | None]] = []

    def tell(self, macros: Sequence[Macro], scores: Scores) -> None:
        self._runs.extend(zip(macros, scores, strict=True))

    def best(self) -> Macro | None:
        return best_by_mean(self._runs)


class RepeatSettings(Model):
    """The settings of the `repeat` strategy."""

    runs: PositiveCount = 1  # the number of training runs of each macro


class Repeat(_NonAdaptive):
    """A strategy that tries, for each action, the macro that repeats it `max_length` times."""

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: int) -> None:
        super().__init__(space)
        self._settings = RepeatSettings(**settings)

    def ask(self) -> list[Macro]:
        repeats = [(action,) * self._space.max_length for action in range(self._space.n_actions)]
        macros = list(dict.fromkeys([*self._space.start_from, *repeats]))
        return macros if len(self._runs) < len(macros) * self._settings.runs else []


class RandomSettings(Model):
    """The settings of the `random` strategy."""

    batch_size: PositiveCount = 8


class Random(_NonAdaptive):
    """A strategy that proposes random macros, drawing the length and then each action uniformly."""

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: int) -> None:
        super().__init__(space)
        self._rng = rng
        self._settings = RandomSettings(**settings)

    def ask(self) -> list[Macro]:
        known = () if self._runs else self._space.start_from
        missing = self._settings.batch_size - len(known)
        return [*known, *(self._space.random_macro(self._rng) for _ in range(missing))]


class StrategyKind(NamedTuple):
    """An entry in the table of strategies: a description, a constructor and a class of settings."""

    about: str
    make: Callable[..., Strategy]
    settings: type[Model]


STRATEGIES = {
    "surrogate": StrategyKind(
        "learns across similar macros (the default)", MacroSurrogate, SurrogateSettings
    ),
    "genetic": StrategyKind("the macro paper's Algorithm 1", Genetic, GeneticSettings),
    "repeat": StrategyKind("each action repeated --max-length times", Repeat, RepeatSettings),
    "random": StrategyKind("random macros, as a control", Random, RandomSettings),
}
