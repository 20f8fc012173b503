import numpy as np
import pytest

from longstride.envs.catalog import resolve
from longstride.envs.dynamics import Dynamics, dynamics_of
from longstride.macros.execution import choices_of
from longstride.macros.planning import choice_models, decisions_to_goal, optimal_values

# A corridor 0 - 1 - 2 - 3 with one action, which pays 1 for leaving state 3.
CORRIDOR = Dynamics(
    states=np.arange(4),
    actions=np.zeros(4, int),
    probabilities=np.ones(4),
    next_states=np.array([1, 2, 3, 0]),
    rewards=np.array([0.0, 0, 0, 1]),
    terminates=np.array([False, False, False, True]),
    starts=np.array([1.0, 0, 0, 0]),
)


def models(dynamics, macros, gamma, rule="decision", repeat=1):
    choices = choices_of(dynamics.actions.max() + 1, macros, repeat)
    return choice_models(dynamics, choices, gamma, rule)


@pytest.mark.parametrize(
    ("macros", "rule", "values", "decisions"),
    [
        ([], "decision", [1 / 8, 1 / 4, 1 / 2, 1], [4, 3, 2, 1]),
        # Three steps for one discount: from 1, 2 and 3 the macro ends the episode by itself.
        ([(0, 0, 0)], "decision", [1 / 2, 1, 1, 1], [2, 1, 1, 1]),
        # By the textbook rule, a macro is worth only what its steps are.
        ([(0, 0, 0)], "step", [1 / 8, 1 / 4, 1 / 2, 1], [2, 1, 1, 1]),
    ],
)
def test_a_corridor_worked_by_hand(macros, rule, values, decisions):
    options = models(CORRIDOR, macros, 0.5, rule)
    assert optimal_values(options) == pytest.approx(values)
    assert decisions_to_goal(options).tolist() == decisions


def test_a_coin_flip_worked_by_hand():
    # Each step wins 1 with chance 1/2. V = 1/2 + 1/2 V/2 alone, and 3/4 + 1/4 V/2 with the macro.
    columns = [0, 0], [0, 0], [0.5, 0.5], [0, 0], [1.0, 0], [True, False], [1.0]
    flip = Dynamics._make(map(np.array, columns))
    assert optimal_values(models(flip, [], 0.5)) == pytest.approx([2 / 3])
    assert optimal_values(models(flip, [(0, 0)], 0.5)) == pytest.approx([6 / 7])


def test_toy_text_environments_have_their_table_read():
    cliff = dynamics_of(resolve("CliffWalking-v1"))
    [start] = cliff.starts.nonzero()[0]
    assert optimal_values(models(cliff, [], 1.0))[start] == -13
    assert decisions_to_goal(models(cliff, [(1,) * 11], 1.0))[start] == 3
    lake = dynamics_of(resolve("FrozenLake-v1", {"is_slippery": False}))
    assert decisions_to_goal(models(lake, [], 0.9))[0] == 6  # a hole is nearer, but no goal
    assert dynamics_of(resolve("CartPole-v1")) is None
