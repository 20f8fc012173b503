"""How the portfolio's entries are fitted to a task, and the rule that races them."""

import math

import gymnasium as gym
import pytest
from helpers import planned
from hypothesis import given
from hypothesis import strategies as st

import longstride
from longstride.envs.catalog import resolve
from longstride.studies.settings import TuneStudy
from longstride.tuning.contenders import race_setup
from longstride.tuning.halving import RULE, promoted
from longstride.tuning.portfolio import BRACKETS, entries_in_order, portfolio


def field(env, **study):
    return race_setup(TuneStudy(env=env, **study), resolve(env))


def configs(of, bracket):
    return [each.config(of.configs[each.learner]) for each in of.recipes()[bracket]]


def horizon(config):
    """In primitive steps."""
    by_step = config.settings.discount == "step"
    return 1 / (1 - config.settings.gamma ** (1 if by_step else 1 / config.variant.repeat))


def pendulum(episode_steps):
    return lambda: gym.make("Pendulum-v1", max_episode_steps=episode_steps)


def test_an_entry_keeps_its_meaning_in_seconds_at_ten_times_the_control_rate():
    slow, fast = (field(pendulum(1000 * k), steps=400_000 * k) for k in (1, 10))
    for bracket in ("plain", "strides"):
        for one, other in zip(configs(slow, bracket), configs(fast, bracket), strict=True):
            assert horizon(other) == pytest.approx(10 * horizon(one), rel=0.1)
            assert one.variant.repeat == 1 or other.variant.repeat == 10 * one.variant.repeat


@pytest.mark.parametrize("env", [pendulum(1000), "MountainCar-v0"])
def test_no_entry_with_a_repeat_or_durations_looks_further_ahead_than_a_plain_one(env):
    plain, strides = (configs(field(env), bracket) for bracket in ("plain", "strides"))
    for each in strides:
        rivals = [horizon(other) for other in plain if other.learner == each.learner]
        assert horizon(each) <= 1.05 * max(rivals)


@pytest.mark.parametrize("learner", ["auto", "a2c", "dqn", "sb3:PPO", "sb3:DQN"])
def test_only_settings_that_were_given_stay_fixed(learner):
    def raced(**settings):
        recipes = field("CartPole-v1", learner=learner, settings=settings).recipes()
        return {key for own in recipes.values() for each in own for key, _ in each.changes}

    fixed = {"gamma": 0.99, "learning_rate": 1e-3}
    assert fixed.keys() < raced()
    assert raced(**fixed) == raced() - fixed.keys()


@pytest.mark.parametrize(
    ("env", "study", "learners"),
    [
        ("Pendulum-v1", {}, {"ppo", "a2c", "sac"}),
        ("Pendulum-v1", {"actions": 3}, {"ppo", "a2c", "dqn"}),
        ("maze", {}, {"ppo", "a2c", "dqn", "q"}),
        ("maze", {"settings": {"history": 2}}, {"ppo", "a2c", "dqn"}),
        ("maze", {"settings": {"n_epochs": 2, "dqn.double_q": True}}, {"ppo"}),
        ("toys:pictures", {}, {"ppo", "a2c"}),
    ],
)
def test_auto_races_the_learners_that_fit_the_task_and_the_settings(env, study, learners):
    assert field(env, **study).configs.keys() == learners


def test_a_bad_setting_of_one_learner_is_refused_and_does_not_drop_it():
    with pytest.raises(longstride.InputError, match="tau"):
        planned("tune", env="Pendulum-v1", settings={"sac.tau": 5})


@given(st.floats(1, 100), st.booleans())
def test_a_bracket_is_the_widest_that_fits_its_budget(budget, can_go_on):
    width = RULE.most_entries(budget, can_go_on)
    assert RULE.cost(width + 1, can_go_on) > budget
    assert width == 1 or RULE.cost(width, can_go_on) <= budget + 1e-9


def test_ties_go_by_the_portfolios_order_and_a_crashed_entry_is_out():
    assert promoted([(0, 0)] * 6, 3) == [0, 1, 2]
    assert promoted([(-math.inf, 0), (-5, 0), (-math.inf, 0), (-9, 0)], 3) == [1, 3]


@pytest.mark.parametrize("bracket", BRACKETS)
def test_each_order_has_every_entry_once_and_continuous_control_starts_with_sac(bracket):
    entries = list(portfolio()[bracket].values())
    for is_continuous in (False, True):
        ordered = entries_in_order(bracket, is_continuous)
        assert sorted(map(entries.index, ordered)) == list(range(len(entries)))
        assert (ordered[0].learner == "sac") == is_continuous
