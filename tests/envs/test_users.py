import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import RAW, command, command_json, contents, run_trial
from toys import Match, Script

import longstride
from longstride.envs.catalog import resolve


def images(shape, dtype, bright):
    return [np.zeros(shape, dtype), np.full(shape, bright, dtype)]


OBSERVATIONS = {
    "discrete": (spaces.Discrete(2, start=5), [5, 6], (2,)),
    "tuple": (spaces.Tuple([spaces.Discrete(2)] * 2), [(0, 1), (1, 1)], (4,)),
    "dict": (
        spaces.Dict(a=spaces.MultiBinary(1), b=spaces.Box(0, 255, (2,), np.uint8)),
        [{"a": np.ones(1, np.int8), "b": b} for b in images(2, np.uint8, 255)],
        (3,),
    ),
    "boolean": (spaces.Box(0, 1, (6, 6, 2), bool), images((6, 6, 2), bool, True), (2, 6, 6)),
    "channels last": (
        spaces.Box(0, 255, (16, 20, 3), np.uint8),
        images((16, 20, 3), np.uint8, 255),
        (3, 16, 20),
    ),
}


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_each_kind_of_observation_trains(kind):
    space, cues, shape = OBSERVATIONS[kind]
    assert resolve(lambda: Match(space, cues)).layout.shape == shape
    settings = {"optimizer": "adam", "learning_rate": 1e-3, "gamma": 0}
    assert run_trial(lambda: Match(space, cues), steps=8000, **settings)["score"] > 3.5


def test_an_action_space_that_starts_below_zero_gets_only_its_own_actions():
    batch = resolve(lambda: Script([0] * 9, start=-1)).open([0])
    for action in range(3):
        batch.step(np.array([0]), np.array([action]))
    assert batch.envs[0].received == [-1, 0, 1]


def test_a_reused_observation_array_does_not_change_what_was_seen():
    batch = resolve(Script).open([0])
    seen = batch.observe()
    batch.step(np.array([0]), np.array([0]))
    assert (seen, batch.observe()) == (0, 1)


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("nowhere:make", {}, "no module 'nowhere'"),
        ("toys:Scrip", {}, "Did you mean Script"),
        ("CartPole-v1", {"size": 3}, "'size'"),
        ("maze", {"size": 3}, "max_episode_steps"),
        (lambda: 3, {}, "gave int"),
        (gym.make("CartPole-v1"), {}, "a function that makes one"),
    ],
)
def test_what_cannot_be_trained_is_refused(env, args, message):
    with pytest.raises(longstride.InputError, match=message):
        resolve(env, args)


@pytest.mark.parametrize(
    ("rewards", "cause"), [([0] * 300 + [np.nan], "reward that is NaN"), ([1e30], "loss")]
)
def test_nan_fails_the_trial_by_name(rewards, cause):
    with pytest.raises(longstride.StudyError, match=cause):
        longstride.train(lambda: Script(rewards), steps=500, settings={"n_envs": 1} | RAW)


def test_an_environment_that_never_ends_is_scored_within_a_time_limit():
    result = longstride.train("toys:Endless", steps=500, settings={"n_envs": 1})
    assert result.score == result.deployed_return == 100
    assert "cut at 100 steps" in " ".join(result.warnings)
    assert longstride.train("toys:Endless", steps=500, env_args={"max_episode_steps": 5}).score == 5


def test_an_environment_that_raises_shows_its_traceback_and_is_tried_twice():
    line = "search toys:Broken --budget 1 --env-arg tally=tally.txt"
    said = command(line, status=1).stderr
    assert "toys.py" in said
    assert "the user's own fault" in said
    assert Path("tally.txt").read_text() == "xxxx"  # the first steps and the probe add one each


SCRIPT = """
import csv, json
import gymnasium as gym
import longstride

PAY = {pay}

class Mine(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, dict()
    def step(self, action):
        return 0, PAY, True, False, dict()

gym.register("Mine-v0", "__main__:Mine")
found = longstride.find_macro({env}, steps=100, budget={budget}, confirm=0, workers=1)
rows = csv.DictReader((found.folder / "results.csv").open(encoding="utf-8-sig"))
print(json.dumps([float(next(rows)["score"]), found.runs_reused]))
"""


def run_script(**blanks):
    Path("script.py").write_text(SCRIPT.format(**blanks))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_id_registered_only_in_the_script_works_in_workers():
    assert run_script(env="'Mine-v0'", pay=1, budget=1) == [1, 0]


def test_a_script_is_edited_only_where_its_environment_is():
    env = "lambda: gym.make('Mine-v0')"
    assert run_script(env=env, pay=1, budget=1) == [1, 0]
    assert run_script(env=env, pay=1, budget=2) == [1, 1]
    assert run_script(env=env, pay=2, budget=2) == [2, 0]


def test_after_an_edit_the_same_command_does_not_return_the_old_results():
    source = "from pay import PAY\nfrom toys import Script\ndef make(): return Script([PAY])"
    Path("mine.py").write_text(source)
    Path("pay.py").write_text("PAY = 1")
    old = command_json("train mine:make --steps 100")
    Path("pay.py").write_text("PAY = 20")
    again = command("train mine:make --steps 100 --json")
    assert (old["score"], json.loads(again.stdout)["score"]) == (1, 20)
    assert "PAY (in mine:make) has changed" in again.stderr
    before = contents()
    assert "PAY" in command(f"train mine:make --steps 100 --out {old['folder']}", 2).stderr
    assert contents() == before


def test_lambdas_that_capture_other_values_are_other_environments():
    sources = [resolve(lambda pay=pay: Script([pay])).inputs for pay in (1, 1, 2)]
    assert sources[0] == sources[1] != sources[2]


def test_a_factory_that_takes_the_time_limit_is_given_it():
    def make(max_episode_steps=10):
        return gym.make("MountainCar-v0", max_episode_steps=max_episode_steps)

    assert run_trial(make, env_args={"max_episode_steps": 25})["score"] == -25
