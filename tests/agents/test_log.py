import numpy as np

from longstride.agents.log import RunLog
from longstride.macros.execution import Episode


def logged(returns, n_envs=1):
    """A log of one step for each return, where None finishes no episode."""
    log = RunLog(len(returns), "env", n_envs, first_macro=2)
    for value in returns:
        episodes = [] if value is None else [Episode(0, value, True)]
        log.record(np.array([0]), np.array([1]), episodes)
    return log


def test_the_score_is_the_mean_of_the_last_100_episodes():
    log = logged(list(range(1000)))
    assert log.score("final") == 949.5
    assert len(log.curve) == 100


def test_without_a_finished_episode_there_is_no_score():
    log = logged([None] * 5)
    assert log.score("final") is log.score("auc") is None


def test_auc_is_the_mean_of_the_curve_whose_first_value_stands_for_the_start():
    assert logged([None, 0, 6, 6]).score("auc") == (0 + 0 + 3 + 4) / 4


def test_the_curve_waits_until_each_environment_has_finished_an_episode():
    assert logged([1] * 10, n_envs=2).curve == [None] * 99 + [1]
