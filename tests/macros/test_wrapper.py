import doctest

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from toys import Script

import longstride
from longstride.macros import wrapper


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["Acrobot-v1", "longstride/Maze-v0"])
def test_it_passes_gymnasiums_checker_and_is_rebuilt_from_its_spec(name):
    env = longstride.MacroActions(gym.make(name), [(0, 0, 2)])
    check_env(env, skip_render_check=True)
    assert gym.make(env.spec).action_space.n == 4


def test_its_docstring_example_holds():
    outcome = doctest.testmod(wrapper)
    assert outcome.attempted
    assert not outcome.failed


def test_an_action_space_that_starts_below_zero_gets_only_its_own_actions():
    env = longstride.MacroActions(Script([0] * 9, start=-1), [("left", "RIGHT")])
    env.reset()
    for action in range(env.action_space.n):
        env.step(action)
    assert env.unwrapped.received == [-1, 0, 1, -1, 1]
    assert env.get_action_meanings() == ["LEFT", "FIRE", "RIGHT", "LEFT,RIGHT"]


def test_bad_spaces_macros_and_actions_are_refused():
    with pytest.raises(longstride.InputError, match="continuous"):
        longstride.MacroActions(gym.make("Pendulum-v1"), [(0, 0)])
    with pytest.raises(longstride.InputError, match="at least one action"):
        longstride.MacroActions(Script(), [()])
    with pytest.raises(ValueError, match="not in the action space"):
        longstride.MacroActions(Script(), [(0, 0)]).step(-1)
