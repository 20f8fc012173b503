import numpy as np
import pytest
from scipy import stats

from longstride.analysis.intervals import mean_interval
from longstride.analysis.run_length import diagnose
from longstride.analysis.verdicts import Gain, gain, holm_verdicts, verdict


@pytest.mark.parametrize("seed", range(20))
def test_the_gain_is_scipys_welch_test(seed):
    rng = np.random.default_rng(seed)
    scores, baseline = rng.normal(1, 2, rng.integers(2, 12)), rng.normal(0, 1, rng.integers(2, 12))
    ours, theirs = gain(scores, baseline), stats.ttest_ind(scores, baseline, equal_var=False)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval())
    assert ours.p_value == pytest.approx(theirs.pvalue)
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
        ([2, 2], [1, 1], "helps"),
        ([1e-20, 1e-20], [2e-20, 2e-20], "hurts"),
        ([0, 0], [0, 0], "inconclusive"),
        ([0.1 + 0.2] * 5, [0.3] * 5, "inconclusive"),
        ([9, None], [1, 1], "inconclusive"),
        ([None, None], [-21, -21], "inconclusive"),
    ],
)
def test_verdicts_without_spread_or_without_scores(scores, baseline, expected):
    assert verdict(gain(scores, baseline)) == expected


def test_holm_steps_down_and_stops_at_its_first_failure():
    # In order, the thresholds are 0.0125, 0.0167, 0.025 and 0.05.
    gains = [Gain(mean, p_value=p) for mean, p in [(1, 0.04), (-1, 0.01), (1, 0.03), (1, 0.016)]]
    assert holm_verdicts(gains) == ["inconclusive", "hurts", "inconclusive", "helps"]


@pytest.mark.parametrize(
    ("learnt_by", "finding"), [(10**6, "too short"), (120, None), (20, "too long")]
)
def test_run_length(learnt_by, finding):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 5, 100))
    assert diagnose((np.minimum(np.arange(100) / learnt_by, 1) + noise).tolist()) == finding
