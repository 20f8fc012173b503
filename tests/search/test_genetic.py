import numpy as np
import pytest
from helpers import search

from longstride.search.genetic import Genetic
from longstride.search.strategies import Repeat
from longstride.search.strategy import SearchSpace


@pytest.mark.parametrize("seed", range(5))
def test_algorithm_1_generation_by_generation(seed):
    space, rng = SearchSpace(n_actions=10**6, max_length=8), np.random.default_rng(seed)
    batches, runs = [], []

    def evaluate(macros):
        retained = [macro for _, macro in sorted(runs, reverse=True)[:8]]
        if not batches:
            assert [len(macro) for macro in macros] == [2] * 8
        else:
            parents = [macro[:-1] for macro in macros[:5]]
            assert set(parents) <= set(retained)
            assert len(set(parents)) == len(parents)
            tails = [macro[1:] for macro in retained]
            for macro in macros[5:]:
                assert macro not in retained
                tails.remove(macro[1:])
        batches.append(len(macros))
        scores = rng.random(len(macros)).tolist()
        runs.extend(zip(scores, macros, strict=True))
        return scores

    assert search(Genetic(space, rng), space, 50, evaluate) == max(runs)[1]
    assert batches == [8] * 6 + [2]


def test_append_leaves_a_macro_of_the_greatest_length_as_it_is():
    strategy = Genetic(SearchSpace(10**6, max_length=2), np.random.default_rng(0))
    strategy.tell(first := strategy.ask(), [0] * 8)
    assert set(strategy.ask()[:5]) <= set(first)


def test_repeat_tries_each_action_once():
    space, asked = SearchSpace(3, max_length=4), []

    def evaluate(macros):
        asked.extend(macros)
        return [0, 5, 1]

    assert search(Repeat(space, None), space, 50, evaluate) == (1, 1, 1, 1)
    assert asked == [(0,) * 4, (1,) * 4, (2,) * 4]
