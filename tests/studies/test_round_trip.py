"""Every kind of value survives train.py, study.toml and the next command, or they say so."""

import enum
import functools
import math
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import longstride
from longstride import plugins
from longstride.dispatch import plan_of
from longstride.inputs import parse_pairs
from longstride.stages.files import read_study
from longstride.studies.commands import command_line
from longstride.studies.plan import study_toml
from longstride.studies.python_values import stored_study
from longstride.studies.settings import TrainStudy, as_plain, checked
from longstride.tuning.script import script_of

pytestmark = pytest.mark.usefixtures("in_this_process")

TYPED = [math.inf, -math.inf, math.nan, 1e-7, 1.0, 2**70, True, "inf", "true", "1", "", " a b"]
TYPED += ["2020-01-01", "it's \"\\\n", "🙂", [], [1, [math.inf]], {}, [{"a b": {"c": 1}}]]
PYTHON_ONLY = [None, (1, math.inf), [None, (2,)], {1: "a"}]
given = []


class Side(enum.IntEnum):
    LEFT = 1


def lake(**arguments):
    return gym.make("FrozenLake-v1", max_episode_steps=4)


def noted(env, **arguments):
    given.append(arguments)
    return env


def trainer(make_env, steps, seed, **keywords):
    given.append(keywords)
    env = make_env()
    while env.reset():
        given.append(env.step(0)[4]["env_steps"])
        yield lambda observation: 0


def study_of(env=lake, **values):
    return checked(TrainStudy, {"env": env, "learner": "q", "steps": 8, **values}, "key")


def from_study_file(study):
    Path("study.toml").write_text(study_toml(study), "utf-8")
    return read_study("study.toml").stages[0].values


def run_script(monkeypatch, **values):
    """Run the train.py that `tune` would hand over. In it, `longstride.train` only takes notes."""
    study, options = study_of(**values)
    [config] = plan_of(study, options).configs
    origin = {"env_args": study.env_args, "trained_with": as_plain(config.given)}
    Path("train.py").write_text(script_of(config, {}, origin), "utf-8")
    Path("variant.json").write_text('{"origin": {"advice": "keep-plain"}}')
    monkeypatch.setattr(longstride, "train", lambda env, **keywords: sys.exit(keywords))
    given.clear()
    runpy.run_path("train.py")


@pytest.mark.parametrize("value", TYPED + PYTHON_ONLY, ids=ascii)
def test_a_value_comes_back_from_the_study_file_and_from_the_command(value):
    table = {"macro": value}  # That key has a meaning of its own elsewhere.
    study, _ = study_of(env_args=table, learner=trainer, settings={"x": value})
    values = from_study_file(study)
    assert repr([values["env_args"], values["settings"]]) == repr([table, {"x": value}])
    command = command_line("train", stored_study(study), steps=9)
    if any(value is each for each in PYTHON_ONLY):
        assert command == "longstride.train(..., steps=9)"
    else:
        words = shlex.split(command)
        assert repr(parse_pairs([words[words.index("--env-arg") + 1]])) == repr(table)


def test_every_value_comes_back_from_the_scripts(monkeypatch):
    table = {f"key{i}": value for i, value in enumerate(TYPED + PYTHON_ONLY)}
    more = table | {"array": np.float32([1, np.inf]), "path": Path("a"), "code": lake}
    with pytest.raises(SystemExit) as called:
        run_script(monkeypatch, env_args=table, wrappers={plugins.name_of(noted): more})
    assert repr(called.value.code["env_args"]) == repr(table)
    assert repr(called.value.code["wrappers"]) == repr([{plugins.name_of(noted): more}])
    run_script(monkeypatch, learner=trainer, settings=more)
    assert repr(given) == repr([more, *[1] * 8])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"env": functools.partial(lake, pay=7)}, "partial"),
        ({"wrappers": functools.partial(noted, scale=2)}, "partial"),
        ({"learner": functools.partial(trainer, rate=2)}, "partial"),
        ({"env": functools.wraps(lake)(lambda: lake(pay=7))}, "no name of its own"),
        ({"env_args": {"side": Side.LEFT}}, "Side"),
        ({"learner": trainer, "settings": {"side": Side.LEFT}}, "Side"),
    ],
)
def test_what_cannot_be_written_stops_the_script_and_the_study_file(values, words, monkeypatch):
    with pytest.raises(SystemExit, match=f"can't train what was confirmed.*{words}"):
        run_script(monkeypatch, **values)
    study, _ = study_of(**values)
    assert command_line("train", stored_study(study), steps=9) == "longstride.train(..., steps=9)"
    Path("study.toml").write_text(study_toml(study))
    with pytest.raises(longstride.InputError, match=f"{words}|no name to be found"):
        longstride.run("study.toml", trust=True)


def test_a_call_in_python_leaves_out_the_settings_that_it_cannot_write():
    stored = stored_study(study_of(learner=trainer, settings={"sizes": (1, 2)})[0])
    command = command_line("train", stored, settings={"sizes": [1, 2], "limit": math.inf})
    assert command == "longstride.train(..., settings={'sizes': ..., 'limit': float('inf')})"


def test_a_step_of_the_studys_own_frame_skip_counts_as_one():
    Path("variant.json").write_text(
        '{"origin": {"advice": "keep-plain", '
        '"preparation": {"wrappers": ["longstride:RepeatActions:repeat=4"]}}}'
    )
    env = longstride.wrap(gym.make("MountainCar-v0"), "variant.json")
    env.reset(seed=0)
    _, reward, _, _, info = env.step(0)
    assert (reward, info["env_steps"]) == (-4, 1)
