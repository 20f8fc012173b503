import numpy as np
import pytest

from longstride.stats.advice import Evidence, advise, seeds_to_settle
from longstride.stats.curves import is_still_rising, rise_of, speedup
from longstride.stats.sequential import gain_at, interim_analyses, is_settled
from longstride.stats.verdicts import gain, verdict

NOISE = np.array([-1.0, -0.5, 0, 0.5, 1])


def evidence_of(scores, baseline, **more):
    measured = gain(scores, baseline)
    return Evidence(list(scores), list(baseline), measured, verdict(measured), **more)


@pytest.mark.parametrize(
    ("shift", "more", "advice"),
    [
        (5, {}, "use"),
        (-5, {"length": "too short"}, "keep-plain"),
        (0.8, {}, "more-seeds"),
        (0.8, {"rise": 100}, "keep-plain"),
        (-1, {}, "keep-plain"),
        (0, {"length": "too short"}, "more-steps"),
        (0, {"length": "too long"}, "fewer-steps"),
        (0, {"is_futile": True}, "keep-plain"),
    ],
)
def test_advice(shift, more, advice):
    assert advise(evidence_of(NOISE + shift, NOISE, **more)) == advice


@pytest.mark.parametrize(
    ("shift", "deployed", "advice"),
    [(5, -5, "keep-plain"), (5, -0.5, "use"), (0.8, -5, "keep-plain"), (0.8, 5, "more-seeds")],
)
def test_an_agent_that_is_clearly_worse_when_deployed_is_not_advised(shift, deployed, advice):
    evidence = evidence_of(NOISE + shift, NOISE, deployed=gain(NOISE + deployed, NOISE))
    assert advise(evidence) == advice


def test_two_equal_scores_a_side_rule_nothing_out():
    assert advise(evidence_of([0, 0], [0, 0])) == "more-seeds"


def test_the_seeds_to_settle_are_those_of_a_power_table():
    # Cohen (1988), table 2.4.1: 17 a side for one standard deviation, at a power of 80%.
    assert seeds_to_settle(evidence_of(NOISE + NOISE.std(ddof=1), NOISE)) == 17


def ramps(reached_at, top=1.0):
    return [list(top * np.minimum(np.arange(1, 101) / each, 1)) for each in reached_at]


def speedup_over(curves, plain):
    return speedup(curves, plain, rise_of(plain))


def test_the_speedup_of_ramps_is_the_ratio_of_their_lengths():
    measured = speedup_over(ramps([19, 20, 21]), ramps([78, 80, 82]))
    assert measured.mean == pytest.approx(4, rel=0.06)
    assert 3 < measured.low < measured.mean < measured.high < 5


def test_the_speedup_where_a_side_gets_nowhere():
    assert speedup_over(ramps([20] * 3), [[0.0] * 100] * 3) is None
    assert speedup_over(ramps([20] * 3), ramps([80] * 3, top=0.01)) is None
    assert speedup_over(ramps([20] * 3, top=0.5), ramps([80] * 3)).mean == 0


def test_a_lucky_start_is_no_speedup():
    lucky = [[2.0, *curve[1:]] for curve in ramps([80] * 3)]
    assert speedup_over(lucky, ramps([80] * 3)).mean == 1


def test_only_a_curve_that_has_not_settled_is_still_rising():
    assert is_still_rising(ramps([110, 120, 130]))
    assert not is_still_rising(ramps([40, 45, 50]))
    assert not is_still_rising([[0.0] * 100] * 3)


def stopped_at(effect, rng):
    scores, baseline = rng.normal(effect, 1, 20), rng.normal(0, 1, 20)
    for analysis in interim_analyses("auto"):
        measured = gain_at(
            analysis, 1, scores[: analysis.seeds], baseline[: analysis.seeds], "final"
        )
        if is_settled(analysis, measured):
            break
    return analysis.seeds, verdict(measured) == "helps", measured.low <= effect <= measured.high


@pytest.mark.parametrize(
    ("effect", "most_seeds", "wins"), [(0, 11, (0, 0.035)), (1, 15, (0.75, 1)), (3, 7, (0.99, 1))]
)
def test_confirming_in_steps(effect, most_seeds, wins):
    rng = np.random.default_rng(0)
    seeds, helps, covers = np.mean([stopped_at(effect, rng) for _ in range(1500)], axis=0)
    assert seeds <= most_seeds
    assert wins[0] <= helps <= wins[1]
    assert covers >= 0.94


def test_all_attempts_together_stay_under_five_percent():
    [analysis] = interim_analyses(10)
    levels = [gain_at(analysis, attempt, [], [], "final").level for attempt in range(1, 100)]
    assert levels[:3] == [0.95, 0.98, 0.99]
    assert sum((1 - level) / 2 for level in levels) < 0.05
