import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Script

import longstride
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.macros.execution import DiscreteStrides, Executor, choices_of

MACRO = np.array([3])


def executor(macro, rewards, ending="terminated", **options):
    return Executor(
        GymnasiumBatch(lambda: Script(rewards, ending), [0]),
        DiscreteStrides(choices_of(3, [macro])),
        **options,
    )


def test_a_macro_stops_with_its_episode_and_nothing_carries_over():
    playing = executor((0, 1, 2, 2), [1, 1])
    step = playing.step(MACRO)
    assert (step.durations, step.next_observations, step.ends) == (2, 2, True)
    assert playing.observations == 0
    assert playing.step(np.array([0])).durations == 1
    assert playing.batch.envs[0].received == [0, 1, 0]


@pytest.mark.parametrize(("rewards", "seen", "scored"), [([5, 5, -1], 1, 9), ([5, 5, 5], 3, 15)])
def test_clipping_acts_on_each_primitive_step_and_never_on_the_score(rewards, seen, scored):
    step = executor((0, 0, 0), rewards, clip_rewards=True).step(MACRO)
    assert step.rewards == seen
    assert step.episodes[0].raw_return == scored


@pytest.mark.parametrize(("rule", "target"), [("decision", 7), ("step", 2.75)])
def test_both_discount_rules(rule, target):
    step = executor((0, 0, 0), [1, 1, 1, 1], gamma=0.5, discount=rule).step(MACRO)
    assert step.rewards + step.discounts * 8 == target


def test_the_step_rule_counts_the_steps_really_taken():
    step = executor((0, 0, 0), [0, 0], "truncated", gamma=0.5, discount="step").step(MACRO)
    assert step.discounts == 0.25


@given(
    macros=st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), max_size=3),
    scripts=st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=9), min_size=1, max_size=4),
    ending=st.sampled_from(["terminated", "truncated"]),
    seed=st.integers(0, 99),
)
def test_the_wrapper_and_the_executor_agree(macros, scripts, ending, seed):
    envs = iter([Script(script, ending) for script in scripts])
    batch = GymnasiumBatch(lambda: next(envs), list(range(len(scripts))))
    playing = Executor(batch, DiscreteStrides(choices_of(3, macros)), gamma=0.5, discount="step")
    wrapped = [longstride.MacroActions(Script(each, ending), macros, gamma=0.5) for each in scripts]
    for env in wrapped:
        env.reset()
    for choices in np.random.default_rng(seed).integers(3 + len(macros), size=(12, len(scripts))):
        step = playing.step(choices)
        for i, env in enumerate(wrapped):
            observation, reward, terminated, truncated, info = env.step(choices[i])
            assert step.next_observations[i] == observation
            assert step.rewards[i] == reward
            assert step.durations[i] == info["env_steps"]
            assert step.ends[i] == (terminated or truncated)
            assert step.discounts[i] == (0 if terminated else 0.5 ** info["env_steps"])
            if step.ends[i]:
                env.reset()
    assert [env.received for env in batch.envs] == [env.unwrapped.received for env in wrapped]
