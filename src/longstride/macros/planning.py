"""Compute the macro paper's two effects exactly, from a transition table.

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


class ChoiceModel(NamedTuple):
    """The expected reward and the transition probabilities of one choice, from every state."""

    rewards: np.ndarray  # [states], expected: Eq. 3
    goes_on: sparse.csr_array  # [states, states], Eq. 2 without the episodes that end on the way
    reaches_goal: np.ndarray  # [states], a probability
    discount: float  # of the value of where it goes on from


def choice_models(
    dynamics: Dynamics, choices: Sequence[Macro], gamma: float, discount: str = "decision"
) -> list[ChoiceModel]:
    """Build a model of each choice from `choices_of`. The goal is the best-paid termination."""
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
        primitives.append(ChoiceModel(rewards, goes_on, reaches_goal, gamma))

    inside = gamma if discount == "step" else 1.0
    composed = []
    for choice in choices:
        rest = primitives[choice[-1]]
        for first in (primitives[action] for action in choice[-2::-1]):
            rest = ChoiceModel(
                first.rewards + inside * (first.goes_on @ rest.rewards),
                first.goes_on @ rest.goes_on,
                first.reaches_goal + first.goes_on @ rest.reaches_goal,
                inside * rest.discount,
            )
        composed.append(rest)
    return composed


def optimal_values(models: Sequence[ChoiceModel]) -> np.ndarray:
    """Run value iteration on Eq. 5. Return NaNs if it fails to converge, as it may at gamma 1."""
    rewards = np.array([model.rewards for model in models])
    moves = sparse.vstack([model.discount * model.goes_on for model in models], format="csr")
    values = np.zeros(rewards.shape[1])
    for _ in range(_MOST_SWEEPS):
        values, before = (rewards + (moves @ values).reshape(rewards.shape)).max(axis=0), values
        if np.abs(values - before).max() <= 1e-13 * np.abs(values).max():
            return values
    return values * np.nan


def decisions_to_goal(models: Sequence[ChoiceModel]) -> np.ndarray:
    """Return the fewest decisions that can reach the goal from each state, or NaN if none can."""
    moves = sum(model.goes_on for model in models)
    frontier = np.sum([model.reaches_goal for model in models], axis=0) > 0
    decisions, count = np.full(len(frontier), np.nan), 1
    while frontier.any():
        decisions[frontier] = count
        frontier, count = (moves @ frontier > 0) & np.isnan(decisions), count + 1
    return decisions
