"""What a study notes beside its trials, as it gets to know it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

ByCell = Sequence[Sequence[float | None]]


@dataclass(frozen=True)
class EffectMap:
    goal: tuple[int, int]
    decisions_saved: ByCell
    value_change: ByCell


@dataclass(frozen=True)
class Effect:
    """The macro paper's two effects at the start of a task, without the macros and with them."""

    env: str
    macro: str
    gamma: float
    discount: str
    decisions: tuple[float | None, float | None]
    values: tuple[float | None, float | None]
    map: EffectMap | None = None


@dataclass(frozen=True)
class Decisions:
    winner: tuple[int, ...] | None = None  # a search's macro
    steps: int | None = None  # of a run, as `tune`'s pilot chose them
    variant: dict[str, Any] | None = None  # that `tune` chose; empty for the plain agent
    name: str | None = None  # of that variant
    effects: tuple[Effect, ...] = ()
    finished: bool = False
