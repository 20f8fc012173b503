import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from toys import Script

import longstride


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["Acrobot-v1", "longstride/Maze-v0"])
def test_it_passes_gymnasiums_checker_and_is_rebuilt_from_its_spec(name):
    env = longstride.MacroActions(gym.make(name), [(0, 0, 2)])
    check_env(env, skip_render_check=True)
    assert gym.make(env.spec).action_space.n == 4


def test_an_action_space_that_starts_below_zero_gets_only_its_own_actions():
    env = longstride.MacroActions(Script([0] * 9, start=-1), [("left", "RIGHT")])
    env.reset()
    for action in range(env.action_space.n):
        env.step(action)
    assert env.unwrapped.received == [-1, 0, 1, -1, 1]
    assert env.get_action_meanings() == ["LEFT", "FIRE", "RIGHT", "LEFT,RIGHT"]


def test_a_repeat_holds_every_action_alone_or_in_a_macro():
    env = longstride.MacroActions(Script([1] * 7), [(0, 2)], repeat=2)
    env.reset()
    steps = [env.step(action) for action in (1, 3, 0)]
    assert env.action_space.n == 4
    assert env.unwrapped.received == [1, 1, 0, 0, 2, 2, 0]  # the episode's end cuts the last short
    assert [(step[1], step[4]["env_steps"]) for step in steps] == [(2, 2), (4, 4), (1, 1)]


def test_a_repeat_needs_no_macros_and_is_rebuilt_from_its_spec():
    env = gym.make(longstride.MacroActions(gym.make("Acrobot-v1"), [], repeat=5).spec)
    env.reset(seed=0)
    assert (env.action_space.n, env.step(0)[1]) == (3, -5)


@pytest.mark.parametrize(
    ("macros", "repeat"), [([], 0), ([], 1001), ([], 2.5), ([], True), ([(0, 1)], 501)]
)
def test_a_repeat_of_zero_or_past_the_macro_limit_is_refused(macros, repeat):
    with pytest.raises(longstride.InputError, match=r"repeat.*1,000"):
        longstride.MacroActions(Script(), macros, repeat=repeat)


def test_bad_spaces_macros_and_actions_are_refused():
    with pytest.raises(longstride.InputError, match="LOW, MID, HIGH"):
        longstride.MacroActions(gym.make("Pendulum-v1"), "LEFT,LEFT")
    with pytest.raises(longstride.InputError, match="at least one action"):
        longstride.MacroActions(Script(), [()])
    with pytest.raises(ValueError, match="not in the action space"):
        longstride.MacroActions(Script(), [(0, 0)]).step(-1)
