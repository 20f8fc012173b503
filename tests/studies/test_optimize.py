import functools
import logging
from pathlib import Path

import numpy as np
import pytest

import longstride


def counting(calls):
    def fitness(macro, seed):
        if len(calls) == 11 and Path("stop").exists():
            raise KeyboardInterrupt
        calls.append((macro, seed))
        return macro.count(1) + np.random.default_rng(seed).normal(0, 0.1)

    return fitness


def test_the_gain_comes_from_fresh_seeds_within_the_promised_calls():
    calls = []
    best = longstride.optimize(counting(calls), n_actions=3, budget=20, max_length=4, confirm=5)
    search, confirmation = calls[:20], calls[20:]
    assert sorted(macro for macro, _ in confirmation) == [()] * 5 + [best.macro] * 5
    assert len({seed for _, seed in search}) == 20
    assert not {seed for _, seed in search} & {seed for _, seed in confirmation}
    assert best.verdict == "helps"
    assert best.gain.mean == pytest.approx(best.macro.count(1))
    assert not list(Path().iterdir())


def test_without_confirmation_there_is_no_verdict():
    best = longstride.optimize(counting([]), n_actions=3, budget=5, confirm=0)
    assert (best.verdict, best.gain, best.runs) == (None, None, 5)


def test_it_resumes_and_extends_and_then_confirms_on_new_seeds():
    def optimize(fitness, budget=20, **more):
        return longstride.optimize(fitness, n_actions=3, budget=budget, confirm=2, **more)

    calls = []
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        optimize(counting(calls), out="run")
    Path("stop").unlink()
    assert not longstride.load("run").finished
    resumed = optimize(counting(calls), out="run")
    assert (len(calls), resumed.runs_reused) == (24, 11)
    assert resumed == longstride.load("run")
    assert resumed == optimize(counting([]))

    extended = optimize(counting(calls), budget=30, out="run")
    assert (len(calls), extended.runs_reused) == (24 + 10 + 4, 20)
    assert not {seed for _, seed in calls[20:24]} & {seed for _, seed in calls[-4:]}


def scaled(macro, seed, sign=1):
    return sign * len(macro)


@pytest.mark.parametrize("edited", [lambda macro, seed: 2, functools.partial(scaled, sign=-1)])
def test_an_edited_function_is_not_reused_unless_the_user_says_so(edited):
    def optimize(fitness, **more):
        return longstride.optimize(fitness, 2, budget=2, confirm=0, out="run", **more)

    optimize(functools.partial(scaled, sign=1))
    with pytest.raises(longstride.InputError, match=r"fitness function\) has changed"):
        optimize(edited)
    anyway = optimize(edited, unchecked=True)
    assert anyway.runs_reused == 2
    assert "the fitness function" in anyway.warnings[0]
    with pytest.raises(longstride.InputError, match="stale"):
        optimize(edited)


def test_a_smaller_study_says_that_it_takes_over_the_report(caplog):
    logging.getLogger("longstride").propagate = True
    for budget in (4, 2):
        longstride.optimize(scaled, 2, budget=budget, confirm=0, out="run")
    assert "held 4 runs" in caplog.text


def test_failures_and_missing_scores_are_shown_and_never_win():
    def fitness(macro, seed):
        if macro[:1] == (0,):
            raise RuntimeError("out of luck")
        return float("nan") if macro[:1] == (1,) else -21

    best = longstride.optimize(fitness, n_actions=3, budget=16, confirm=2)
    assert best.macro[0] == 2
    assert "out of luck" in best.warnings[0]
    assert "have no score" in best.warnings[1]
