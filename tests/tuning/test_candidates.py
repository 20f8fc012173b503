import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longstride.exploration.settings import parse_explorer
from longstride.search.kernels import features, kernels
from longstride.search.mining import mine
from longstride.tuning.candidates import VariantSpace, neighbours
from longstride.variant import PLAIN

EXPLORERS = tuple(parse_explorer(f"{name}:share=0.1", ()) for name in ("ez-greedy", "episodic"))
SPACE = VariantSpace(3, 200, can_pace=True, explorers=EXPLORERS)


def test_mining_finds_a_planted_macro_and_then_the_next():
    rng = np.random.default_rng(0)
    parts = [[0, 1, 2, 2, 1], [3] * 4, [4], [5]]
    episodes = [
        [
            a
            for i in rng.choice(4, 30, p=[0.4, 0.2, 0.2, 0.2])
            for a in (*parts[i], rng.integers(6, 30))
        ]
        for _ in range(8)
    ]
    assert mine(episodes, 2, 32) == [(0, 1, 2, 2, 1), (3, 3, 3, 3)]


@given(st.lists(st.lists(st.integers(0, 2), max_size=40), max_size=5), st.integers(2, 12))
def test_a_mined_macro_was_played_twice(episodes, longest):
    texts = ["".join(map(str, each)) for each in episodes]
    for macro in mine(episodes, 4, longest):
        assert sum(text.count("".join(map(str, macro))) for text in texts) >= 2
        assert 2 <= len(macro) <= longest


def test_holds_go_beyond_32_steps_only_in_long_episodes():
    assert max(VariantSpace(2, 50, True).hold_lengths) == 32
    assert max(VariantSpace(2, 1000, True).hold_lengths) == 64


def test_a_set_is_pruned_to_what_its_agents_chose():
    parent = SPACE.make(macros=SPACE.holds(8))
    near = set(neighbours(parent, SPACE, [0.4, 0.0, 0.5], [], np.random.default_rng(0)))
    assert SPACE.make(macros=[(0,) * 8, (2,) * 8]) in near
    assert SPACE.make(macros=[(0,) * 16, (2,) * 16]) in near
    assert SPACE.make(macros=[(1,) * 8]) not in near


def test_every_kernel_is_a_correlation_matrix():
    described = features([PLAIN, *dict.fromkeys(simple_candidates(SPACE, [(0, 1, 2), (2, 1)]))])
    for kernel in kernels(described, described):
        assert np.diag(kernel) == pytest.approx(1)
        assert np.linalg.eigvalsh(kernel).min() > -1e-9


def searched(mean_of, space=SPACE, runs=40, seed=0):
    rng = np.random.default_rng(seed)
    surrogate = VariantSurrogate(space, rng, [], [])
    batch = [PLAIN, PLAIN]
    for _ in range(runs // 4 + 1):
        surrogate.tell(batch, [mean_of(each) + rng.normal(0, 0.05) for each in batch])
        batch = surrogate.ask()
    return surrogate.choice()


def test_the_search_finds_the_best_repeat_of_a_continuous_learner():
    found = searched(lambda c: -(np.log(c.repeat / 6) ** 2), VariantSpace(0, 200, can_pace=True))
    assert (found.macros, found.repeat) == ((), 6)


def test_the_search_drops_a_harmful_hold_and_keeps_the_useful_ones():
    def mean_of(candidate):
        long = {macro[0] for macro in candidate.macros if len(macro) >= 8 and len(set(macro)) == 1}
        return len(long & {0, 2}) - any(1 in macro for macro in candidate.macros) / 2

    assert mean_of(searched(mean_of)) == 2


def test_the_plain_agent_wins_where_everything_else_hurts():
    assert searched(lambda candidate: float(candidate == PLAIN)) == PLAIN


def test_a_simple_variant_is_chosen_over_a_complex_one_that_is_barely_better():
    simple, intricate = SPACE.make(repeat=8), SPACE.make(macros=[(0, 1, 2), (1, 1)], is_paced=True)

    def chosen(score):
        surrogate = VariantSurrogate(SPACE, np.random.default_rng(0), [], [])
        surrogate.tell([PLAIN, simple, *[intricate] * 3], [0, score, 99.9, 100, 100.1])
        return surrogate.choice()

    assert (chosen(98), chosen(90)) == (simple, intricate)
