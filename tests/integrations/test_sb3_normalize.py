import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import build, config_of

import longstride

COUNTS, IMAGE = spaces.Box(0, 1000, (2,), np.int64), spaces.Box(0, 255, (3, 36, 36), np.uint8)


def showing(space):
    class Shows(gym.Env):
        observation_space, action_space, max_steps = space, spaces.Discrete(2), 1

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return space.sample(), {}

        def step(self, action):
            return space.sample(), 1.0, True, False, {}

    return Shows


def learnt_from(space):
    config = config_of(showing(space), "sb3:A2C", 65, normalize=True, n_steps=32)
    with build(config) as (_, trainer):
        next(run := trainer.train(config.new_log()))
        run.close()
        return trainer.model.rollout_buffer.observations


def is_standardised(seen):
    return (seen % 1).any() and abs(seen.mean()) < 0.5 < seen.std() < 1.5


def test_quantities_are_standardised_and_codes_and_images_are_left_whole():
    seen = learnt_from(spaces.Dict(counts=COUNTS, image=IMAGE, kind=spaces.Discrete(5)))
    assert is_standardised(seen["counts"])
    assert seen["image"].max() == 255
    np.testing.assert_array_equal(seen["image"], seen["image"].astype(np.uint8))
    assert set(seen["kind"].ravel()) == set(range(5))
    assert is_standardised(learnt_from(COUNTS))
    assert learnt_from(IMAGE).max() == 255
    assert learnt_from(spaces.Discrete(5)).max() == 4


@pytest.mark.parametrize(
    "settings",
    [{"batch_size": 1}, {"n_steps": 1}, {"policy": "CnnPolicy"}, {"policy_kwargs": {"arch": 1}}],
)
def test_what_it_would_reject_is_refused_before_any_work(settings, tmp_path):
    with pytest.raises(longstride.InputError, match="Stable-Baselines3 rejects"):
        longstride.train("CartPole-v1", learner="sb3:PPO", settings=settings, out="run")
    assert not (tmp_path / "run").exists()
