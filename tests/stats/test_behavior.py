import math

import numpy as np
import pytest

from longstride.stats.behavior import AnalysisSettings, analyse
from longstride.stats.traces import Traces


def analysed(*episodes, **settings):
    """Each episode is its modes (X to explore), its actions as digits, and its rewards."""
    modes, actions, rewards = zip(*episodes, strict=True)
    traces = Traces(
        np.array([mode == "X" for mode in "".join(modes)]),
        np.array([int(action) for action in "".join(actions)]),
        np.concatenate(rewards).astype(float),
        np.array([len(each) for each in modes]),
    )
    return analyse(traces, AnalysisSettings(**settings))


def means(measures):
    return [measure.mean for measure in measures]


def test_three_episodes_by_hand():
    found = analysed(
        (".X.X", "0012", [1, 0, 2, 1]),
        ("..XX..........", "00002000000000", [0] * 11 + [6, 0, 2]),
        ("X.", "01", [1, -1]),
    )
    assert found.terminal_explore_share.mean == pytest.approx((2 / 4 + 0 + 1 / 2) / 3)
    assert means(found.early_exploration) == [1, 4] + [None] * 18
    first, second = (1 + 2 * 2 / 3 + 1 * 2 / 4) / 4, (6 * 8 / 10 + 2) / 8
    assert found.exploit_return_share.mean == pytest.approx((first + second) / 2)
    profile = {0: 1 / 8, 10: 1 / 4, 15: 1 / 8 + 3 / 8, 18: 1 / 8}
    assert means(found.return_profile) == pytest.approx([profile.get(i, 0) for i in range(20)])
    # The actions after exploring are 1, 2 and 1. The first episode's last step leads nowhere.
    assert found.post_explore_entropy.mean == pytest.approx(math.log(3) - 2 / 3 * math.log(2))
    assert found.top_exploit_return.mean == 8
    assert found.exploit_shares.tolist() == [12 / 14, 0.5, 0.5]


def test_what_is_undefined_is_none():
    found = analysed(("...", "012", [0.1, 0.2, -0.3]), ("..", "00", [0, 0]))
    assert found.terminal_explore_share.mean == 0
    assert found.exploit_return_share.mean is found.post_explore_entropy.mean is None
    assert means(found.early_exploration) == means(found.return_profile) == [None] * 20


def test_the_top_is_rounded_up_with_ties_by_order_of_appearance():
    episodes = [(".", "0", [i]) for i in range(31)]
    assert analysed(*episodes[:30]).top_exploit_return.mean == 1
    assert analysed(*episodes).top_exploit_return.mean == 1.5
    assert analysed(("X", "0", [0]), *episodes[:10]).early_exploration[0].mean is None


def test_windows_and_the_top_share_are_settings():
    episodes = ("X..", "000", [0, 1, 0]), ("..X", "000", [0, 0, 3])
    found = analysed(*episodes, terminal_window=1, return_window=1, top_share=1)
    assert found.terminal_explore_share.mean == found.exploit_return_share.mean == 0.5
    assert found.top_exploit_return.mean == found.early_exploration[0].mean == 2


def test_standard_errors_match_the_spread_between_independent_samples():
    rng, rows = np.random.default_rng(0), []
    for _ in range(200):
        steps = 100 * 60
        actions = rng.choice(3, steps, p=[0.7, 0.2, 0.1])
        traces = Traces(rng.random(steps) < 0.2, actions, rng.random(steps), np.full(100, 60))
        found = analyse(traces, AnalysisSettings())
        rows.append([found.post_explore_entropy, found.early_exploration[5], found.explore_share])
    values, errors, _ = np.array(rows).T
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.2)
