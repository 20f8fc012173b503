"""The embedding and evaluation effects of macros on an environment, as a report needs them."""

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
    """Compute the effects of each set of macros and repeat, if the transition table is known."""
    env, settings = plain.env, plain.settings
    names = env.layout.action_names
    striding = {
        choices_of(len(names), v.macros_and_holds(len(names)), v.repeat): v
        for v in variants
        if v.has_strides
    }
    if not striding or plain.is_continuous or settings.action_masks:
        return ()
    if (dynamics := dynamics_of(env)) is None:
        return ()

    def solve(choices: Sequence[Macro]) -> tuple[np.ndarray, np.ndarray]:
        options = choice_models(dynamics, choices, settings.gamma, settings.discount)
        return decisions_to_goal(options), optimal_values(options)

    def at_start(by_state: np.ndarray) -> float | None:
        starts = dynamics.starts > 0
        return _finite(by_state[starts] @ dynamics.starts[starts])

    plain_decisions, plain_values = solve(plain.choices)
    found = []
    for choices, variant in striding.items():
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
        found.append(effect)
    return tuple(found)


def _by_cell(world: World, by_state: np.ndarray) -> list[list[float | None]]:
    """Average over each cell's states, which in the maze are its headings."""
    totals, counts = world.sum_by_cell(by_state), world.sum_by_cell(np.ones(len(by_state)))
    return [list(map(_finite, row)) for row in totals / np.where(counts, counts, np.nan)]


def _finite(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None
