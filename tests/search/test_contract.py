"""What every strategy must do."""

import numpy as np
import pytest
from helpers import search

from longstride.search.strategies import STRATEGIES
from longstride.search.strategy import SearchSpace

pytestmark = pytest.mark.parametrize("name", STRATEGIES)
SPACE = SearchSpace(n_actions=4, max_length=5)


def run(name, score, budget=24, space=SPACE, seed=0):
    """The winner and all that was asked for."""
    asked = []

    def evaluate(macros):
        asked.extend(macros)
        return [score(macro) for macro in macros]

    strategy = STRATEGIES[name].make(space, np.random.default_rng(seed))
    return search(strategy, space, budget, evaluate), asked


def ones(macro):
    return macro.count(1) - 0.1 * len(macro)


@pytest.mark.parametrize(
    "space",
    [SearchSpace(1, 2), SearchSpace(2, 3), SearchSpace(18, 12), SearchSpace(3, 1000)],
    ids=str,
)
@pytest.mark.parametrize("budget", [1, 13])
def test_it_stays_within_its_space_and_budget_and_returns_a_macro_it_tried(name, space, budget):
    winner, asked = run(name, ones, budget, space)
    assert winner in asked
    assert len(asked) == (min(budget, space.n_actions) if name == "repeat" else budget)
    assert all(map(space.holds, asked))


def test_its_seed_decides_its_course_and_a_larger_budget_only_goes_further(name):
    short, long = run(name, ones, 13)[1], run(name, ones, 30)[1]
    assert run(name, ones, 13)[1] == short == long[: len(short)]
    assert (run(name, ones, 13, seed=1)[1] == short) == (name == "repeat")  # which draws nothing


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e200, 0), (1, -1e6)])
def test_the_scale_of_scores_makes_no_difference(name, scale, offset):
    def score(macro):
        return ones(macro) + np.random.default_rng(macro).normal(0, 0.1)

    assert run(name, lambda macro: offset + scale * score(macro)) == run(name, score)


def test_it_prefers_higher_scores(name):
    winner, asked = run(name, ones)
    assert ones(winner) >= np.quantile(list(map(ones, asked)), 0.75) > min(map(ones, asked))


def test_ties_give_a_winner_and_missing_scores_never_do(name):
    winner, asked = run(name, lambda macro: 0.0)
    assert winner in asked
    assert run(name, lambda macro: None)[0] is None
    assert run(name, lambda macro: -21 if macro[0] == 2 else None, 40)[0][0] == 2


@pytest.mark.parametrize("best", [0, 1])
def test_it_starts_from_known_macros(name, best):
    known = ((3, 0, 2, 1), (0, 3))
    winner, asked = run(name, lambda macro: macro == known[best], space=SearchSpace(4, 5, known))
    assert tuple(asked[:2]) == known
    assert winner == known[best]
