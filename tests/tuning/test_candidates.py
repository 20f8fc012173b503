import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longstride.exploration.settings import parse_explorer
from longstride.runtime.record import SOONER_OR_HIGHER, Labels, Measures, Record
from longstride.search.mining import mine
from longstride.tuning.candidates import VariantSpace, neighbours
from longstride.tuning.race import DEFAULTS, Entry, Race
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
    assert VariantSpace(2, 50, True).longest == 32
    assert VariantSpace(2, 1000, True).longest == 125


def test_a_set_is_pruned_to_what_its_agents_chose():
    parent = SPACE.make(macros=SPACE.holds(8))
    near = set(neighbours(parent, PLAIN, SPACE, [0.4, 0.0, 0.5]))
    assert SPACE.make(macros=[(0,) * 8, (2,) * 8]) in near
    assert SPACE.make(macros=[(0,) * 16, (2,) * 16]) in near
    assert SPACE.make(macros=[(1,) * 8]) not in near


REPEAT, TIMED = SPACE.make(repeat=2), SPACE.make(durations=8)
INTRICATE, FASTER = SPACE.make(macros=[(0, 1, 2), (1, 1)]), (("learning_rate", 0.1),)


def run_of(*curve, **more):
    measures = Measures(curve[-1], curve=curve, untrained_return=0, **more)
    return Record("", Labels("search"), False, True, measures)


def winner(scores):
    race = Race(SOONER_OR_HIGHER, SPACE)
    race.runs.update({entry: [run_of(each) for each in own] for entry, own in scores.items()})
    return race.winner()


def test_a_slow_start_and_mined_macros_reach_the_finals_with_the_best_settings():
    heats = {
        DEFAULTS: run_of(1, 1, 1),
        Entry(FASTER): run_of(2, 2, 2),
        Entry(variant=REPEAT): run_of(6, 6, 6, best_episodes=[[0, 1, 2, 0, 1, 1, 0, 1, 0]]),
        Entry(variant=INTRICATE): run_of(5, 5, 6),
        Entry(variant=TIMED): run_of(0, 0, 7),
    }
    variants = [REPEAT, SPACE.make(macros=[(0, 1)]), TIMED, INTRICATE]
    first, *others = [Entry(FASTER, each) for each in variants]
    finalists = Race(SOONER_OR_HIGHER, SPACE, heats).finalists([])
    assert finalists == [DEFAULTS, first, Entry(FASTER), *others]


@pytest.mark.parametrize(("score", "chosen"), [(99.5, REPEAT), (90, INTRICATE)])
def test_the_simpler_of_two_variants_that_tie_wins(score, chosen):
    scores = {DEFAULTS: [0], Entry(variant=INTRICATE): [100], Entry(variant=REPEAT): [score]}
    assert winner(scores).variant == chosen


def test_the_plain_agent_and_its_defaults_win_a_tie():
    assert winner({DEFAULTS: [5], Entry(FASTER): [5], Entry(FASTER, REPEAT): [5]}) == DEFAULTS


def test_a_variant_gets_no_credit_for_the_settings_that_it_ran_with():
    scores = {DEFAULTS: [1, 1], Entry(FASTER): [9, 9], Entry(FASTER, REPEAT): [10, 6]}
    assert winner(scores) == Entry(FASTER)
