import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import build, command, config_of, new_log, planned, run_trial
from toys import Script, Simulator

import longstride
from longstride.deploy.play import film_agent
from longstride.envs.catalog import resolve
from longstride.studies.costs import estimate


class Gives(gym.Env):
    """Its steps return what it is told to."""

    action_space = spaces.Discrete(3)

    def __init__(self, outcome, space=None):
        self.outcome, self.observation_space = outcome, space or spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, self.observation_space.dtype), {}

    def step(self, action):
        return self.outcome


class OldReset(Script):
    def reset(self):
        return self.observation


BYTES, VECTOR = spaces.Box(0, 255, (20, 20, 1), np.uint8), spaces.Box(-1, 1, (2,))
FAULTS = {
    "step follows the old Gym API": lambda: Gives((0, 1.0, True, {})),
    "reset follows the old Gym API": OldReset,
    r"observation .* is -1, but its space is Discrete\(5\)": lambda: Gives(
        (-1, 0, True, False, {})
    ),
    r"observation .* has shape \(3,\)": lambda: Gives((np.zeros(3), 0, True, False, {}), VECTOR),
    "observation .* holds NaN": lambda: Gives((np.full(2, np.nan), 0, True, False, {}), VECTOR),
    "observation .* holds 50": lambda: Gives((np.full(2, 50), 0, True, False, {}), VECTOR),
    "holds fractions": lambda: Gives((np.full(BYTES.shape, 0.5), 0, True, False, {}), BYTES),
    "of type str": lambda: Gives(("left", 0, True, False, {})),
    "not one number": lambda: Gives((0, np.ones(2), True, False, {})),
    "reward None": lambda: Gives((0, None, True, False, {})),
    "reward that is NaN": lambda: Gives((0, np.nan, True, False, {})),
    r"mask .* has shape \(2,\)": lambda: Gives((0, 0, False, False, {"action_mask": [1, 1]})),
}


@pytest.mark.parametrize("learner", ["a2c", "sb3:A2C"])
@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_refused_before_training(message, learner):
    with pytest.raises(longstride.InputError, match=message):
        planned("train", env=FAULTS[message], learner=learner)


def test_a_refusal_has_status_2_and_names_the_mend():
    assert (
        "Return a finite number" in command("train toys:Dial --wrapper toys:nan_rewards", 2).stderr
    )


def test_unchecked_trains_on_an_observation_far_outside_its_space():
    env = FAULTS["observation .* holds 50"]
    assert longstride.train(env, steps=160, unchecked=True).episodes == 160


def test_a_small_overshoot_is_only_noted():
    [note] = resolve(lambda: Gives((np.full(2, 1.5), 0, True, False, {}), VECTOR)).notes
    assert "held 1.5, a little outside" in note


@pytest.mark.parametrize(
    ("env", "args", "is_imposed"),
    [
        ("toys:Endless", {}, True),
        ("toys:Endless", {"max_episode_steps": 5000}, False),
        ("toys:Script", {}, False),
        ("CliffWalking-v1", {}, True),
        ("CartPole-v1", {}, False),
    ],
)
def test_an_environment_without_a_time_limit_gets_one_and_a_note(env, args, is_imposed):
    made = config_of(env, steps=64_000, env_args=args).env
    limit = max(1000, 2 * made.episode_steps)  # which leaves room for the episodes that were seen
    assert made.args == ({"max_episode_steps": limit} if is_imposed else args)
    assert any(f"cut at {limit:,} steps" in note for note in made.notes) == is_imposed


def test_one_simulator_a_process_is_enough():
    study = {"learner": "sb3:DQN", "steps": 40, "settings": {"n_envs": 1}}
    assert estimate(planned("train", env="toys:Simulator", **study), 1).env_steps == 40
    trained = longstride.train("toys:Simulator", **study)
    assert film_agent(trained.folder, None, 9, 0, None).env_steps == 4
    played = longstride.behavior(Simulator, epochs=1, episodes=3, workers=1, **study)
    assert not any("failed" in each for each in played.warnings)


def test_a_second_copy_that_fails_points_to_n_envs():
    with pytest.raises(longstride.StudyError, match=r"already running.*n_envs=1"):
        longstride.train(Simulator, learner="q", steps=40)
    assert not Simulator.is_running


class Homemade(gym.Env):
    """Its `reset` has no options, and it draws from its own action space."""

    action_masks = np.ones(100, bool)

    def __init__(self):
        self.observation_space, self.action_space = spaces.Discrete(2), spaces.Discrete(100)

    def reset(self, seed=None):
        return 0, {}

    def step(self, action):
        return 0, action.item() - self.action_space.sample(), True, False, {}


@pytest.mark.parametrize("learner", ["q", "sb3:MaskablePPO"])
def test_a_homemade_environment_trains_the_same_from_the_same_seed(learner):
    scores = [run_trial(Homemade, learner, 32, seed=seed)["score"] for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]


def test_sb3_keeps_the_last_observation_of_an_environment_that_reuses_its_array():
    config = config_of(lambda: Script([0] * 3, "truncated"), "sb3:DQN", steps=6)
    with build(config) as (_, learner):
        list(learner.train(new_log(config, 6)))
    assert learner.model.replay_buffer.next_observations[:4].ravel().tolist() == [1, 2, 3, 1]
