"""The tasks on which every short macro is trained, so that the truly best one is known."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TABLES = Path(__file__).parent / "tables"
SEARCH_SEEDS = 8  # A search draws from this many of a table's seeds. The rest give the truth.


@dataclass(frozen=True)
class Task:
    """An environment and a learner whose macros are tabulated.

    Each macro of up to `max_length` actions gets `seeds` runs.
    """

    env: str
    learner: str
    steps: int
    max_length: int
    seeds: int
    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    held_out: bool = False  # never looked at while the default strategy was being tuned


TASKS = {
    "maze-a2c": Task("maze", "a2c", steps=80_000, max_length=4, seeds=24),
    "maze-q": Task("maze", "q", steps=25_000, max_length=4, seeds=24),
    "gridworld-q": Task("gridworld", "q", 6000, max_length=4, seeds=20, settings={"score": "auc"}),
    "deep-sea-q": Task(
        "deep-sea", "q", 4000, max_length=6, seeds=40, env_args={"size": 6, "shuffle": True}
    ),
    "cartpole-a2c": Task("CartPole-v1", "a2c", steps=12_000, max_length=4, seeds=20),
    "cliff-q": Task(
        "CliffWalking-v1", "q", 6000, max_length=3, seeds=24, settings={"n_envs": 4}, held_out=True
    ),
}


def every_macro(n_actions: int, max_length: int) -> list[tuple[int, ...]]:
    """Return every sequence of 2 to `max_length` action indices."""
    lengths = range(2, max_length + 1)
    return [macro for n in lengths for macro in itertools.product(range(n_actions), repeat=n)]
