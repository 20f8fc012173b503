import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from longstride import InputError, RepeatActions


class ClosingDoor(gym.Env):
    """Its observation holds the mask, which forbids action 1 from the second step on."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(2)})

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"action_mask": np.int8([1, 1])}, {}

    def step(self, action):
        self.steps += 1
        return {"action_mask": np.int8([1, self.steps < 2])}, 0.0, False, False, {}


@pytest.mark.parametrize(("action_masks", "steps"), [(True, 2), (False, 5)])
def test_a_mask_in_the_observation_stops_a_held_action(action_masks, steps):
    env = RepeatActions(ClosingDoor(), 5, action_masks=action_masks)
    env.reset()
    assert env.step(1)[-1]["env_steps"] == steps


def test_a_repeat_below_one_is_refused():
    with pytest.raises(InputError, match="repeat must be 1 or more, not 0"):
        RepeatActions(ClosingDoor(), 0)
