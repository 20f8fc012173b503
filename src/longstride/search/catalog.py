"""The search strategies by name."""

from collections.abc import Callable
from typing import NamedTuple

from longstride.inputs import Model
from longstride.search.baselines import Random, RandomSettings, Repeat, RepeatSettings
from longstride.search.genetic import Genetic, GeneticSettings
from longstride.search.macro_surrogate import MacroSurrogate
from longstride.search.strategy import Strategy
from longstride.search.surrogate import SurrogateSettings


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
