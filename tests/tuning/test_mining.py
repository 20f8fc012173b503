import numpy as np
from helpers import config_of
from hypothesis import given
from hypothesis import strategies as st

from longstride.search.mining import mine
from longstride.tuning.mined import mined_recipes
from longstride.tuning.recipe import Recipe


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


def test_mined_macros_go_beyond_32_steps_only_in_long_episodes():
    def lengths(limit):
        plain = config_of("maze", "ppo", env_args={"max_episode_steps": limit})
        recipes = mined_recipes(Recipe("ppo"), Recipe("ppo"), plain, [[0] * 6400])
        return [len(each.variant.macros[0]) for each in recipes]

    assert (lengths(50), lengths(1000)) == ([4, 32], [4, 64])
