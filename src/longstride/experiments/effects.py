"""Compute the macro paper's two effects of macros exactly, on environments with known dynamics.

The embedding effect is the fall in the fewest decisions that reach the goal. The evaluation effect
is the change in the optimal values. Reports show both.
"""

import math
from collections.abc import Sequence

import numpy as np

from longstride.agents.trainer import RunConfig
from longstride.envs.dynamics import dynamics_of
from longstride.envs.worlds import World
from longstride.macros.execution import choices_of
from longstride.macros.parsing import Macro
from longstride.macros.planning import choice_models, decisions_to_goal, optimal_values
from longstride.runtime.record import Effect, EffectMap
from longstride.variant import Variant


def effects(plain: RunConfig, variants: Sequence[Variant]) -> tuple[Effect, ...]:
    """Return how each variant's macros or repeats change the decisions to the goal and the values.

    Both are computed by planning on the environment's transition table, and compared with those of
    the `plain` agent. Variants with the same actions give one entry. The result is empty if the
    table is unknown, or if actions are continuous or masked.
    """
    env, settings = plain.env, plain.settings
    names = env.layout.action_names
    by_choices = {
        choices_of(len(names), v.macros_and_holds(len(names)), v.repeat): v
        for v in variants
        if v.has_strides
    }
    if not by_choices or plain.is_continuous or settings.action_masks:
        return ()
    if (dynamics := dynamics_of(env)) is None:
        return ()

    def solve(choices: Sequence[Macro]) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's fewest decisions to the goal and optimal value, with `choices`."""
        options = choice_models(dynamics, choices, settings.gamma, settings.discount)
        return decisions_to_goal(options), optimal_values(options)

    def at_start(by_state: np.ndarray) -> float | None:
        """Return the expectation of a per-state quantity over the start states."""
        starts = dynamics.starts > 0
        return _finite(by_state[starts] @ dynamics.starts[starts])

    plain_decisions, plain_values = solve(plain.choices)
    results = []
    for choices, variant in by_choices.items():
        decisions, values = solve(choices)
        by_cell = None
        if env.world is not None and env.world.goal is not None:
            saved = _by_cell(env.world, plain_decisions - decisions)
            by_cell = EffectMap(env.world.goal, saved, _by_cell(env.world, values - plain_values))
        effect = Effect(
            env.name,
            " with ".join(variant.stride_words(names)),
            settings.gamma,
            settings.discount,
            decisions=(at_start(plain_decisions), at_start(decisions)),
            values=(at_start(plain_values), at_start(values)),
            map=by_cell,
        )
        results.append(effect)
    return tuple(results)


def _by_cell(world: World, by_state: np.ndarray) -> list[list[float | None]]:
    """Return a grid with the mean of a per-state quantity in each cell of a world.

    A cell of the maze has a state for each heading. A cell without a finite mean gets None.
    """
    totals, counts = world.sum_by_cell(by_state), world.sum_by_cell(np.ones(len(by_state)))
    return [list(map(_finite, row)) for row in totals / np.where(counts, counts, np.nan)]


def _finite(value: float) -> float | None:
    """Return a value rounded to 6 decimals, or None if it is not finite."""
    return round(float(value), 6) if math.isfinite(value) else None
