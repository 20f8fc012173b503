"""The table of search strategies, and the two simple ones: the paper's repeats and random search.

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


class _Blind:
    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._runs: list[tuple[Macro, float | None]] = []

    def tell(self, macros: Sequence[Macro], scores: Scores) -> None:
        self._runs.extend(zip(macros, scores, strict=True))

    def best(self) -> Macro | None:
        return best_by_mean(self._runs)


class RepeatSettings(Model):
    runs: PositiveCount = 1  # of each macro


class Repeat(_Blind):
    """A strategy that tries each action repeated `max_length` times."""

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: int) -> None:
        super().__init__(space)
        self._settings = RepeatSettings(**settings)

    def ask(self) -> list[Macro]:
        repeats = [(action,) * self._space.max_length for action in range(self._space.n_actions)]
        macros = list(dict.fromkeys([*self._space.start_from, *repeats]))
        return macros if len(self._runs) < len(macros) * self._settings.runs else []


class RandomSettings(Model):
    batch_size: PositiveCount = 8


class Random(_Blind):
    """A strategy that draws a macro's length uniformly, and then each of its actions."""

    def __init__(self, space: SearchSpace, rng: np.random.Generator, **settings: int) -> None:
        super().__init__(space)
        self._rng = rng
        self._settings = RandomSettings(**settings)

    def ask(self) -> list[Macro]:
        known = () if self._runs else self._space.start_from
        missing = self._settings.batch_size - len(known)
        return [*known, *(self._space.random_macro(self._rng) for _ in range(missing))]


class StrategyKind(NamedTuple):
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
