"""The macro paper's two effects, computed exactly from a transition table.

The embedding effect is the fall in the decisions needed to reach the goal. The evaluation effect
is the change in the optimal state values of its Eq. 5.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from longstride.envs.dynamics import Dynamics
from longstride.macros.parsing import Macro

_MOST_SWEEPS = 20_000


class Choice(NamedTuple):
    """A primitive action or a macro, from every state."""

    rewards: np.ndarray  # [states], expected: Eq. 3
    goes_on: sparse.csr_array  # [states, states], Eq. 2 without the episodes that end on the way
    reaches_goal: np.ndarray  # [states], a probability
    discount: float  # of the value of where it goes on from


def choices(
    dynamics: Dynamics, macros: Sequence[Macro], gamma: float, discount: str = "decision"
) -> list[Choice]:
    """The primitive actions and then the macros. The goal is the best-paid way of terminating."""
    n = len(dynamics.starts)
    best_ending = max(dynamics.rewards[dynamics.terminates], default=0)
    is_goal = dynamics.terminates & (dynamics.rewards == best_ending)
    primitives = []
    for action in range(dynamics.actions.max() + 1):
        chances = dynamics.probabilities * (dynamics.actions == action)
        moves = (chances * ~dynamics.terminates, (dynamics.states, dynamics.next_states))
        rewards = np.bincount(dynamics.states, chances * dynamics.rewards, n)
        reaches_goal = np.bincount(dynamics.states, chances * is_goal, n)
        goes_on = sparse.csr_array(moves, shape=(n, n))
        goes_on.eliminate_zeros()
        primitives.append(Choice(rewards, goes_on, reaches_goal, gamma))

    inside = gamma if discount == "step" else 1.0
    composed = []
    for macro in macros:
        rest = primitives[macro[-1]]
        for first in (primitives[action] for action in macro[-2::-1]):
            rest = Choice(
                first.rewards + inside * (first.goes_on @ rest.rewards),
                first.goes_on @ rest.goes_on,
                first.reaches_goal + first.goes_on @ rest.reaches_goal,
                inside * rest.discount,
            )
        composed.append(rest)
    return primitives + composed


def optimal_values(options: Sequence[Choice]) -> np.ndarray:
    """Value iteration of Eq. 5. The values are NaN if it doesn't converge, as at gamma 1 it may."""
    rewards = np.array([option.rewards for option in options])
    moves = sparse.vstack([option.discount * option.goes_on for option in options], format="csr")
    values = np.zeros(rewards.shape[1])
    for _ in range(_MOST_SWEEPS):
        values, before = (rewards + (moves @ values).reshape(rewards.shape)).max(axis=0), values
        if np.abs(values - before).max() <= 1e-13 * np.abs(values).max():
            return values
    return values * np.nan


def decisions_to_goal(options: Sequence[Choice]) -> np.ndarray:
    """The fewest decisions that can reach the goal from each state; NaN where none can."""
    moves = sum(option.goes_on for option in options)
    frontier = np.sum([option.reaches_goal for option in options], axis=0) > 0
    decisions, count = np.full(len(frontier), np.nan), 1
    while frontier.any():
        decisions[frontier] = count
        frontier, count = (moves @ frontier > 0) & np.isnan(decisions), count + 1
    return decisions
