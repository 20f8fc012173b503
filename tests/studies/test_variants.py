"""Holds, repeats and whole variants, from the flags to the results."""

import csv
import inspect
import json
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import command, command_json, planned
from toys import Script

import longstride
from longstride.studies.settings import COMMANDS, flags_of

pytestmark = pytest.mark.usefixtures("in_this_process")

Q = {"learner": "q", "steps": 600, "env_args": {"size": 6}, "workers": 1, "progress": False}


def twelve_steps():
    return Script([1] * 12)


@pytest.mark.parametrize("learner", ["a2c", "ppo", "curiosity", "dqn", "sb3:A2C", "sb3:DQN"])
def test_with_a_repeat_every_decision_lasts_that_long(learner):
    result = longstride.train(twelve_steps, learner=learner, repeat=4, steps=384)
    assert (result.env_steps, result.decisions, result.score) == (384, 96, 12)


def test_a_hold_is_the_same_trial_as_its_actions_and_is_printed_as_it_was_written():
    held = longstride.compare("deep-sea", macro="1*3,0", seeds=2, out="run", **Q)
    spelled = longstride.compare("deep-sea", macro="1,1,1,0", seeds=2, out="run", **Q)
    assert spelled.runs_reused == 4
    assert (held.results[1].variant, spelled.results[1].variant) == (
        "RIGHT*3,LEFT",
        "RIGHT,RIGHT,RIGHT,LEFT",
    )
    assert held.results[1].macro == spelled.results[1].macro == ("RIGHT", "RIGHT", "RIGHT", "LEFT")


def test_compare_crosses_macros_with_repeats_and_names_the_variants_that_it_is_given():
    Path("mine.json").write_text('{"Repeat": 3, "settings": {"gamma": 0.9}}')
    line = "compare deep-sea --steps 400 --seeds 1 --macro holds:2 --repeat 2 --variant mine.json"
    results = command_json(f"{line} --out run")["results"]
    assert [(each["variant"], each["repeat"]) for each in results] == [
        ("no macro", 1),
        ("repeat 2", 2),
        ("LEFT*2+RIGHT*2", 1),
        ("LEFT*2+RIGHT*2 with repeat 2", 2),
        ("repeat 3 with gamma=0.9", 3),
    ]
    # An update takes 16 environments through 5 decisions each.
    rows = list(csv.DictReader(Path("run/results.csv").read_text().splitlines()))
    assert (rows[0]["gradient_steps"], results[0]["gradient_steps"]) == ("5", 5)
    assert results[1]["gradient_steps"] < 5

    Path("mine.json").unlink()
    assert longstride.run("run/study.toml", out="run").runs_reused == 5


def test_one_variant_is_one_trial_as_flags_a_table_a_file_a_folder_and_in_a_study_file():
    table = {"macro": "1,0", "repeat": 2, "explore": "ez-greedy", "settings": {"gamma": 0.9}}
    Path("found").mkdir()
    Path("found/variant.json").write_text(json.dumps({"format": 1, **table}))
    first = longstride.train("deep-sea", out="run", **table, **Q)
    for variant in (table, "found/variant.json", Path("found")):
        again = longstride.train("deep-sea", variant=variant, out="run", **Q)
        assert (again, again.runs_reused) == (first, 1)
    assert longstride.run("run/study.toml", out="run").runs_reused == 1
    Path("found/study.toml").write_text(
        'command = "train"\nenv = "deep-sea"\nlearner = "q"\nsteps = 600\n'
        'env_args = { size = 6 }\nvariant = "variant.json"'
    )
    assert longstride.run("found/study.toml", out="run").runs_reused == 1
    assert "Played" in command("play run --steps 5").stdout


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"variant": {"repat": 2}}, "Did you mean repeat"),
        ({"variant": {"repeat": 2}, "repeat": 3}, "its own repeat"),
        ({"variant": {"repeat": True}}, "not a count"),
        ({"variant": 4}, "is not a variant"),
    ],
)
def test_a_bad_variant_is_refused(values, message):
    with pytest.raises(longstride.InputError, match=message):
        planned("train", env="maze", **values)


def test_a_report_writes_only_the_report():
    longstride.find_macro("deep-sea", budget=2, confirm=0, out="run", **Q)
    Path("run/macro.json").write_text("my own notes")
    command("report run")
    assert Path("run/macro.json").read_text() == "my own notes"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_a_keyword_with_the_same_default(name):
    function = getattr(longstride, {"search": "find_macro"}.get(name, name))
    parameters, shown = inspect.signature(function).parameters, command(f"{name} --help").stdout
    for field, flag in flags_of(COMMANDS[name]).items():
        assert field in parameters
        assert flag.is_argument or f"--{flag.name or field.replace('_', '-')} " in shown
    assert parameters["seed"].default == 0
    with pytest.raises(TypeError, match="stepz"):
        function("maze", stepz=5)


def test_a_plus_in_a_name_is_kept():
    def joystick():
        env = gym.make("MountainCar-v0", max_episode_steps=5)
        env.get_action_meanings = lambda: ["UP", "UP+FIRE", "FIRE"]
        return env

    variants = [{"name": "a+b", "macro": [0, 1]}, {"name": "c+d", "macro": [[1, 1], [0, 2]]}]
    result = longstride.compare(joystick, variants=variants, steps=80, seeds=1, workers=1)
    assert [(row.variant, row.macro) for row in result.results[1:]] == [
        ("a+b", ("UP", "UP+FIRE")),
        ("c+d", ("UP+FIRE,UP+FIRE", "UP,FIRE")),
    ]
    logged = longstride.verdict({"plain": [1, 2], "a+b": [3, 4]}, baseline="plain").results[1]
    assert (logged.variant, logged.macro) == ("a+b", None)
