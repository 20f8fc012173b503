import numpy as np
import pytest
from scipy import stats

from longstride.stats.curves import diagnose_run_length
from longstride.stats.intervals import mean_interval
from longstride.stats.verdicts import Gain, gain, holm_verdicts, verdict


@pytest.mark.parametrize("seed", range(20))
def test_the_gain_is_scipys_welch_test(seed):
    rng = np.random.default_rng(seed)
    seeds = rng.integers(5, 12)
    scores, baseline = rng.normal(1, 2, seeds), rng.normal(0, 1, seeds)
    ours, theirs = gain(scores, baseline), stats.ttest_ind(scores, baseline, equal_var=False)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval())
    assert ours.p_value == pytest.approx(max(theirs.pvalue, 2 / 4.0**seeds))
    expected = "helps" if ours.low > 0 else "hurts" if ours.high < 0 else "inconclusive"
    assert verdict(ours) == expected


def test_a_mean_has_students_interval():
    ours = mean_interval([1, None, 2, 6])
    assert (ours.low, ours.high) == pytest.approx(
        stats.t.interval(0.95, 2, 3, stats.sem([1, 2, 6]))
    )


@pytest.mark.parametrize(
    ("scores", "baseline", "expected"),
    [
        ([2, 2], [1, 1], "inconclusive"),
        ([2, 2.000001], [1, 1.000001], "inconclusive"),
        ([2] * 3, [1] * 3, "helps"),
        ([1e-20] * 3, [2e-20] * 3, "hurts"),
        ([0, 0], [0, 0], "inconclusive"),
        ([0.1 + 0.2] * 5, [0.3] * 5, "inconclusive"),
        ([9, None], [1, 1], "inconclusive"),
        ([None, None], [-21, -21], "inconclusive"),
    ],
)
def test_verdicts_without_spread_or_without_scores(scores, baseline, expected):
    assert verdict(gain(scores, baseline)) == expected


@pytest.mark.parametrize("seed", range(200))
def test_the_interval_agrees_with_the_verdict_and_swapping_sides_mirrors_it(seed):
    rng = np.random.default_rng(seed)
    values = [0.0, 1.0, 1.0, 1.001, 5.0, None]
    first, second = (
        list(rng.choice(values[: rng.integers(2, 7)], rng.integers(2, 8))) for _ in "ab"
    )
    ours, swapped = gain(first, second), gain(second, first)
    if ours.low is not None:
        expected = "helps" if ours.low > 0 else "hurts" if ours.high < 0 else "inconclusive"
        assert verdict(ours) == expected
        assert (swapped.low, swapped.high) == pytest.approx((-ours.high, -ours.low))
    assert swapped.p_value == pytest.approx(ours.p_value)


def test_scores_without_spread_have_the_p_value_of_fair_coins_and_an_interval():
    measured = gain([1] * 5, [0] * 5)
    assert measured.p_value == 2 / 2**10
    assert 0 < measured.low < 1 < measured.high


@pytest.mark.parametrize(("n", "m"), [(2, 2), (3, 3), (5, 5), (10, 10), (2, 10), (10, 3)])
def test_the_exact_chance_of_a_false_verdict_on_two_outcomes(n, m):
    wins = [
        [verdict(gain(_ones(i, n), _ones(j, m))) == "helps" for j in range(m + 1)]
        for i in range(n + 1)
    ]
    for p in np.linspace(0.05, 0.95, 19):
        chance = stats.binom.pmf(range(n + 1), n, p) @ wins @ stats.binom.pmf(range(m + 1), m, p)
        assert chance <= 0.035


def _ones(count, seeds):
    return [1] * count + [0] * (seeds - count)


def test_a_variant_gains_nothing_by_losing_its_bad_seeds():
    baseline = list(np.linspace(0, 9, 10))
    survivors = [None] * 6 + baseline[6:]
    assert stats.ttest_ind(baseline[6:], baseline, equal_var=False).pvalue < 0.05
    assert verdict(gain(survivors, baseline)) == "inconclusive"
    assert verdict(gain([None, *np.linspace(30, 39, 9)], baseline)) == "helps"


def test_holm_steps_down_and_stops_at_its_first_failure():
    # In order, the thresholds are 0.0125, 0.0167, 0.025 and 0.05.
    gains = [Gain(mean, p_value=p) for mean, p in [(1, 0.04), (-1, 0.01), (1, 0.03), (1, 0.016)]]
    assert holm_verdicts(gains) == ["inconclusive", "hurts", "inconclusive", "helps"]


@pytest.mark.parametrize(
    ("learnt_by", "finding"), [(10**6, "too short"), (120, None), (20, "too long")]
)
def test_run_length(learnt_by, finding):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 5, 100))
    assert (
        diagnose_run_length((np.minimum(np.arange(100) / learnt_by, 1) + noise).tolist()) == finding
    )
