"""The embedding and evaluation effects of macros on an environment, as a report needs them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from longstride.envs.dynamics import dynamics_of
from longstride.envs.worlds import World
from longstride.macros.choices import choices_of
from longstride.macros.parsing import Macro
from longstride.macros.planning import choice_models, decisions_to_goal, optimal_values
from longstride.runs.trial import Recipe


def effects(recipe: Recipe, variants: Sequence[tuple[Macro, ...]]) -> list[dict[str, Any]]:
    """One record for each set of macros; none where the transition table is unknown."""
    env, settings = recipe.env, recipe.settings
    if not any(variants) or settings.action_masks or (dynamics := dynamics_of(env)) is None:
        return []

    def solve(macros: tuple[Macro, ...]) -> tuple[np.ndarray, np.ndarray]:
        choices = choices_of(env.layout.n_actions, macros)
        options = choice_models(dynamics, choices, settings.gamma, settings.discount)
        return decisions_to_goal(options), optimal_values(options)

    def at_start(by_state: np.ndarray) -> float | None:
        starts = dynamics.starts > 0
        return _finite(by_state[starts] @ dynamics.starts[starts])

    plain_decisions, plain_values = solve(())
    records = []
    for macros in dict.fromkeys(filter(None, variants)):
        decisions, values = solve(macros)
        record = {
            "env": env.name,
            "macro": recipe.name(macros),
            "gamma": settings.gamma,
            "discount": settings.discount,
            "decisions": [at_start(plain_decisions), at_start(decisions)],
            "values": [at_start(plain_values), at_start(values)],
        }
        if env.world is not None and env.world.goal is not None:
            record["map"] = {
                "goal": env.world.goal,
                "decisions_saved": _by_cell(env.world, plain_decisions - decisions),
                "value_change": _by_cell(env.world, values - plain_values),
            }
        records.append(record)
    return records


def _by_cell(world: World, by_state: np.ndarray) -> list[list[float | None]]:
    """The mean over each cell's states, which in the maze are its headings."""
    totals, counts = world.sum_by_cell(by_state), world.sum_by_cell(np.ones(len(by_state)))
    return [list(map(_finite, row)) for row in totals / np.where(counts, counts, np.nan)]


def _finite(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None
