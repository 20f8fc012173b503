"""Compute by dynamic programming how macros change a task whose transition table is known.

The macro paper names two effects. The embedding effect is the fall in the number of decisions
needed to reach the goal. The evaluation effect is the change in the optimal state values of its Eq.
5. A choice is what one decision can pick: a primitive action or a macro.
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

    rewards: np.ndarray  # [states], the expected reward (Eq. 3)
    goes_on: sparse.csr_array  # [states, states], the chance to arrive without terminating (Eq. 2)
    reaches_goal: np.ndarray  # [states], the probability of reaching the goal during the choice
    discount: float  # the factor on the value of the state in which the choice ends


def choice_models(
    dynamics: Dynamics, choices: Sequence[Macro], gamma: float, discount: str = "decision"
) -> list[ChoiceModel]:
    """Return the expected rewards and transition probabilities of each choice, from every state.

    A choice is a sequence of primitive actions, as `choices_of` gives them. `discount` says whether
    `gamma` applies once for each "decision" or once for each "step". The goal is any terminating
    transition that pays the highest reward of those that terminate.
    """
    n_states = len(dynamics.starts)
    best_ending = max(dynamics.rewards[dynamics.terminates], default=0)
    is_goal = dynamics.terminates & (dynamics.rewards == best_ending)
    primitives = []
    for action in range(dynamics.actions.max() + 1):
        probabilities = dynamics.probabilities * (dynamics.actions == action)
        moves = (probabilities * ~dynamics.terminates, (dynamics.states, dynamics.next_states))
        rewards = np.bincount(dynamics.states, probabilities * dynamics.rewards, n_states)
        reaches_goal = np.bincount(dynamics.states, probabilities * is_goal, n_states)
        goes_on = sparse.csr_array(moves, shape=(n_states, n_states))
        goes_on.eliminate_zeros()
        primitives.append(ChoiceModel(rewards, goes_on, reaches_goal, gamma))

    step_discount = gamma if discount == "step" else 1.0
    composed = []
    for choice in choices:
        # Build the model backwards, putting each earlier action in front of the rest.
        rest = primitives[choice[-1]]
        for first in (primitives[action] for action in choice[-2::-1]):
            rest = ChoiceModel(
                first.rewards + step_discount * (first.goes_on @ rest.rewards),
                first.goes_on @ rest.goes_on,
                first.reaches_goal + first.goes_on @ rest.reaches_goal,
                step_discount * rest.discount,
            )
        composed.append(rest)
    return composed


def optimal_values(models: Sequence[ChoiceModel]) -> np.ndarray:
    """Return the optimal value of each state, by value iteration over these choices (Eq. 5).

    All values are NaN if the iteration fails to converge, as it may when gamma is 1.
    """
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
