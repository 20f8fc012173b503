"""What `wrap` returns behaves as any Gymnasium environment does."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.envs import BitFlippingEnv
from toys import Script, StrictByMethod

import longstride
from longstride.envs.observation_steps import ObservationSteps
from longstride.envs.preprocessing import Preprocessing, preprocessed

RESCALED = Preprocessing(observations=ObservationSteps(rescale=True))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(
    "make",
    [
        lambda: longstride.MacroActions(gym.make("Pendulum-v1"), "0*3"),
        lambda: longstride.wrap(gym.make("Pendulum-v1"), {"repeat": 3}),
        lambda: longstride.wrap(
            preprocessed(gym.make("MountainCar-v0"), RESCALED), {"macro": "0,2"}
        ),
        lambda: longstride.wrap(gym.make("Blackjack-v1"), {}),
    ],
)
def test_a_copy_goes_on_from_the_same_state_by_itself(make, twin_of):
    env = make()
    env.reset(seed=0)
    env.action_space.seed(0)
    twin, actions = twin_of(twin_of(env)), [env.action_space.sample() for _ in range(2)]
    ahead = [twin.step(each)[0] for each in actions]
    np.testing.assert_array_equal([env.step(each)[0] for each in actions], ahead)


def test_a_copy_reads_its_own_mask():
    env = longstride.MacroActions(StrictByMethod(), [])
    env.reset(seed=0)
    twin = copy.deepcopy(env)
    twin.unwrapped.action_masks = lambda: np.zeros(env.action_space.n)
    assert env.action_masks().any()
    assert not twin.action_masks().any()


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("Pendulum-v1", (0.5,)),
        ("Pendulum-v1", [0.5]),
        ("MountainCar-v0", np.array(1)),
        ("MountainCar-v0", np.array([1])),
    ],
)
def test_it_takes_actions_in_any_form(name, action):
    env = longstride.wrap(gym.make(name), {"repeat": 3})
    env.reset(seed=0)
    assert env.step(action)[4]["env_steps"] == 3


@pytest.mark.parametrize(
    ("variant", "is_continuous"),
    [({"macro": "0,1"}, False), ({"repeat": 2}, False), ({"repeat": 2}, True)],
)
def test_hindsight_replay_gets_no_rewards_for_strides(variant, is_continuous):
    env = longstride.wrap(BitFlippingEnv(4, continuous=is_continuous), variant)
    with pytest.raises(longstride.InputError, match="Hindsight"):
        env.get_wrapper_attr("compute_reward")(np.ones(4), np.ones(4), {})


def test_hindsight_replay_works_without_strides():
    env = longstride.wrap(BitFlippingEnv(4), {})
    assert env.get_wrapper_attr("compute_reward")(np.ones(4), np.ones(4), {}) == 0


def test_a_repeat_keeps_the_numbers_of_the_actions():
    env = longstride.wrap(Script([0] * 9, start=-1), {"repeat": 2})
    env.reset(seed=0)
    assert env.action_space.start == -1
    assert env.step(-1)[4]["env_steps"] == 2
