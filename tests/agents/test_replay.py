"""N-step transitions, and the warm-up that fills a replay."""

import contextlib
import itertools

import numpy as np
import pytest
from helpers import config_in_box, config_of, new_log, varied
from hypothesis import given
from hypothesis import strategies as st
from toys import Script

from longstride.agents.off_policy import experiences
from longstride.agents.replay import Replay
from longstride.macros.execution import Transition


def warm_up(config, count):
    by_explorer = config.settings.warm_up == "explorer"
    stream = experiences(config, new_log(config), None, 10**9, by_explorer)
    with contextlib.closing(stream):
        return list(itertools.islice(stream, count))


@pytest.mark.parametrize(("ending", "goes_on"), [("terminated", 0), ("truncated", 1)])
def test_a_target_stops_at_the_episodes_end_and_takes_each_decisions_discount(ending, goes_on):
    settings = {"n_envs": 1, "n_step": 3, "gamma": 0.5, "discount": "step"}
    plain = config_of(lambda: Script([1, 2, 4, 8, 16], ending), "dqn", **settings)
    config, macro = varied(plain, macro="0,1"), 3
    replay = Replay(9, config)
    with config.open([0]) as executor:
        for choice in (0, macro, 0, 0, 0):  # The last begins another episode.
            seen, step = executor.observations, executor.step(actions := np.array([choice]))
            replay.add(seen, actions, step, step.next_observations)
    taken = replay.take(np.arange(5))
    assert taken.rewards.tolist() == [4, 8, 16, 16, 1]  # 1 + 2/2 + 4/4 + 8/8, and so on
    assert taken.discounts.tolist() == [1 / 16, goes_on / 16, goes_on / 4, goes_on / 2, 1 / 2]
    assert taken.next_observations.ravel().tolist() == [4, 5, 5, 5, 1]


@given(st.integers(1, 3), st.integers(1, 5), st.integers(3, 20), st.integers(1, 15))
def test_the_ring_equals_a_list_for_each_environment(n_envs, n_step, capacity, rounds):
    replay = Replay(capacity, config_of("cliffwalk", "dqn", n_envs=n_envs, n_step=n_step))
    rng = np.random.default_rng(rounds)
    rewards, discounts = rng.random((2, rounds, n_envs))
    ends = rng.random((rounds, n_envs)) < 0.3
    for t in range(rounds):
        seen = np.full((n_envs, *replay.shape), t)
        step = Transition(rewards[t], discounts[t], None, ends[t], None, None, None, [])
        replay.add(seen, np.zeros(n_envs, int), step, seen + 1)
    for index in range(rounds * n_envs - len(replay), rounds * n_envs):
        (first, env), reward, discount = divmod(index, n_envs), 0, 1
        for t in range(first, min(first + n_step, rounds)):
            reward, discount = reward + discount * rewards[t, env], discount * discounts[t, env]
            if ends[t, env]:
                break
        taken = replay.take(np.array([index % capacity]))
        assert (*taken.rewards, *taken.discounts) == pytest.approx((reward, discount), rel=1e-5)
        assert (taken.observations[0, 0], taken.next_observations[0, 0]) == (first, t + 1)


@pytest.mark.parametrize(("env", "repeats"), [("MountainCar-v0", 0.8), ("maze", 1 / 3)])
def test_dqn_warms_up_as_its_explorer_does_except_on_the_papers_tasks(env, repeats):
    """A hold of ez-greedy lasts 3.2 steps on average, and the next is the same 1 time in 3."""
    config = varied(config_of(env, "dqn"), explore="ez-greedy")
    actions = np.array([each.actions for each in warm_up(config, 1000)])
    assert (actions[1:] == actions[:-1]).mean() == pytest.approx(repeats, abs=0.03)
    assert config.settings.n_step == (1 if env == "maze" else 3)


def test_a_warm_up_with_a_macro_tries_other_actions_too():
    config = varied(config_of("MountainCar-v0", "dqn"), explore="macro:0,0")
    actions = np.array([each.actions for each in warm_up(config, 500)])
    assert (actions == 0).mean() == pytest.approx(1 / 2 + 1 / 6, abs=0.03)


def test_in_a_box_holds_are_of_corners_and_other_explore_steps_are_uniform():
    plain = config_in_box("Pendulum-v1", "sac")
    held, uniform = (
        np.array([each.actions for each in warm_up(varied(plain, explore=name), 500)])
        for name in ("ez-greedy", "switching")
    )
    assert set(held.ravel()) == {-2, 2}
    assert (held[1:] == held[:-1]).mean() > 0.8
    assert np.histogram(uniform, 4, (-2, 2))[0] / uniform.size == pytest.approx(0.25, abs=0.03)
