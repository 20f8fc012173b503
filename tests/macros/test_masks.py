import numpy as np
import pytest
from helpers import run_trial
from toys import Strict, StrictByMethod

import longstride
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.macros.execution import DiscreteStrides, Executor, choices_of

pytestmark = pytest.mark.usefixtures("in_this_process")

MACROS = ((2, 2, 1), (0, 1))


@pytest.mark.parametrize("make", [Strict, StrictByMethod])
def test_a_macro_is_allowed_with_its_first_action_and_stops_before_a_forbidden_one(make):
    wrapped = longstride.MacroActions(make(), MACROS)
    playing = Executor(
        GymnasiumBatch(make, [5]), DiscreteStrides(choices_of(3, MACROS)), action_masks=True
    )
    forbidden, info = wrapped.reset(seed=5)
    cut_short = 0
    for _ in range(50):
        expected = [first != forbidden for first in (0, 1, 2, 2, 0)]
        assert wrapped.action_masks().tolist() == playing.masks[0].tolist() == expected
        assert list(info.get("action_mask", expected)) == expected
        choice = 3 if expected[3] else 4
        forbidden, _, terminated, _, info = wrapped.step(choice)
        assert playing.step(np.array([choice])).durations == info["env_steps"]
        if terminated:
            forbidden, info = wrapped.reset()
        elif info["env_steps"] < len(MACROS[choice - 3]):
            cut_short += 1
            assert MACROS[choice - 3][info["env_steps"]] == forbidden
    assert cut_short > 5


@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "q"])
def test_no_learner_takes_a_forbidden_action(learner):
    result = run_trial(Strict, learner, 6000, MACROS, action_masks=True)
    assert result["score"] > 6  # which is what chance gets


def test_a_strict_environment_gets_through_a_whole_search():
    options = {"steps": 500, "budget": 8, "confirm": 2, "settings": {"action_masks": True}}
    found = longstride.find_macro(Strict, learner="q", explore="ez-greedy", **options)
    assert found.runs == 12
    assert not [warning for warning in found.warnings if "failed" in warning]


def test_masks_that_cannot_be_honoured_are_refused():
    with pytest.raises(longstride.InputError, match="can't obey"):
        longstride.train(Strict, learner="sb3:PPO", settings={"action_masks": True})
    with pytest.raises(longstride.InputError, match="has no action_masks"):
        longstride.train("maze", settings={"action_masks": True})
