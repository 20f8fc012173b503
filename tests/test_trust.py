"""A file is data. `installed:mark` stands for a library's function, and makes a file."""

import base64
import json
import pickle
import py_compile
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
import stable_baselines3 as sb3
import tomli_w
import torch
from helpers import command_json, planned
from typer.testing import CliRunner

import longstride
from longstride.cli.main import app
from longstride.deploy.play import film_agent
from longstride.dispatch import write_report
from longstride.integrations.sb3_saved import open_model

MARK = "installed:mark"
REFUSAL = r"installed:mark.*--trust"
INSTALLED = """
import pathlib
import gymnasium as gym

def mark(env=None, *_, **__):
    pathlib.Path("called").touch()
    return env

class Marker:
    __init__ = mark

class Plain(gym.Wrapper):
    pass
"""
OWN = """
import functools
import gymnasium as gym
import torch
from installed import mark

def wrapper(env):
    return env

limited = functools.partial(gym.wrappers.TimeLimit, max_episode_steps=5)

class Activation(torch.nn.Tanh):
    pass
"""


@pytest.fixture(autouse=True)
def _modules(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    Path("site-packages/installed.py").write_text(INSTALLED)
    Path("own.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)


def refused(call, *arguments, words=REFUSAL, **keywords):
    Path("called").unlink(missing_ok=True)
    with pytest.raises(longstride.InputError, match=words):
        call(*arguments, **keywords)
    assert not Path("called").exists()


def dry_run(*words):
    CliRunner().invoke(app, [*words, "--dry-run"], catch_exceptions=False)


def variant_file(wrapper):
    origin = {"preparation": {"wrappers": [wrapper]}}
    Path("variant.json").write_text(json.dumps({"origin": origin}))
    return "variant.json"


@pytest.mark.parametrize(
    "name", [MARK, "installed.mark", {MARK: {}}, "installed:Marker", "own:mark", "this:s"]
)
def test_wrap_refuses_what_is_no_wrapper_class_or_own_code(name):
    words = r"(:[Mm]ark|this:s).*--trust"
    refused(longstride.wrap, gym.make("CartPole-v1"), variant_file(name), words=words)
    assert "this" not in sys.modules


def test_wrap_takes_classes_and_own_code_and_with_trust_anything():
    for name in ("installed:Plain", "own:wrapper", "own:limited"):
        longstride.wrap(gym.make("CartPole-v1"), variant_file(name))
    longstride.wrap(gym.make("CartPole-v1"), variant_file(MARK), trust=True)
    assert Path("called").exists()


def test_code_that_came_in_a_run_folder_is_not_the_users():
    Path("theirs").mkdir()
    Path("theirs/study.json").touch()
    Path("theirs/train.py").write_text("open('called', 'w').close()")
    file = variant_file("theirs.train:wrapper")
    refused(longstride.wrap, gym.make("CartPole-v1"), file, words="theirs.train:wrapper.*--trust")


@pytest.mark.parametrize(
    "keys",
    [
        {"env": MARK},
        {"wrappers": [MARK]},
        {"command": "search", "strategy": MARK},
        {"learner": "dqn", "explore": f"switching:trigger={MARK}"},
        {"settings": {"network": MARK}},
        {"learner": "sb3:PPO", "settings": {"clip_range": MARK}},
        {"learner": "sb3:A2C", "settings": {"policy_kwargs": "dict(a='installed' ':mark')"}},
        {"command": "compare", "variants": [{"settings": {"network": MARK}}]},
    ],
)
def test_a_study_file_is_refused_in_a_dry_run_too(keys):
    Path("s.toml").write_text(tomli_w.dumps({"command": "train", "env": "CartPole-v1"} | keys))
    refused(longstride.run, "s.toml")
    refused(dry_run, "run", "s.toml")


def test_only_the_user_can_give_trust():
    study = {"command": "train", "env": "CartPole-v1", "wrappers": [MARK]}
    Path("installed.mark").write_text(tomli_w.dumps(study))
    refused(dry_run, "run", "installed.mark")
    dry_run("run", "installed.mark", "--trust")
    assert Path("called").exists()
    Path("s.toml").write_text(tomli_w.dumps(study | {"trust": True}))
    refused(longstride.run, "s.toml", words="can't trust itself")
    Path("s.toml").write_text(tomli_w.dumps(study | {"cluster": "tcp://127.0.0.1:1"}))
    refused(dry_run, "run", "s.toml", words="--cluster.*--trust")


def test_a_recipe_is_a_file_and_a_flag_is_the_users():
    recipe = {"kind": "tune", "env": "CartPole-v1", "learner": "a2c", "settings": {}}
    Path("variant.json").write_text(json.dumps({"origin": recipe | {"wrappers": [MARK]}}))
    refused(longstride.train, "CartPole-v1", variant="variant.json")
    dry_run("train", "CartPole-v1", "--variant", "variant.json", "--wrapper", "installed.mark")
    assert Path("called").exists()


def test_a_run_folder_needs_trust_but_the_result_of_ones_own_call_does_not():
    keywords = {"learner": "dqn", "steps": 20, "workers": 1, "progress": False}
    Path("site-packages/installed.py").write_text(
        f"{INSTALLED}\ndef net(shape):\n    import torch\n    return mark(torch.nn.Tanh())"
    )
    settings = {"network": "installed:net"}
    result = longstride.train("CartPole-v1", wrappers=MARK, settings=settings, **keywords)
    longstride.load_agent(result)
    longstride.load_agent(result.folder, trust=True)
    refused(longstride.load_agent, longstride.load(result.folder), words="installed:net.*--trust")
    refused(film_agent, result.folder, None, 2, 0, None)
    write_report(longstride.load(result.folder))
    assert not Path("called").exists()
    assert "accepted_code" not in result.to_json()


class Marks:
    def __reduce__(self):
        import installed

        return installed.mark, ()


def model_with(key, entry):
    sb3.A2C("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": []}).save("good")
    with zipfile.ZipFile("good.zip") as good, zipfile.ZipFile("model.zip", "w") as model:
        model.writestr("data", json.dumps(json.loads(good.read("data")) | {key: entry}))
        for name in set(good.namelist()) - {"data"}:
            model.writestr(name, good.read(name))
    return Path("model.zip").read_bytes()


def serialized(value):
    return {":serialized:": base64.b64encode(pickle.dumps(value)).decode()}


@pytest.mark.parametrize("key", ["policy_class", "policy_kwargs", "action_space", "anything"])
def test_each_pickle_of_a_model_is_checked(key):
    model_with(key, serialized(Marks()))
    refused(longstride.behavior, "CartPole-v1", policy="model.zip")


def test_a_models_weights_are_checked():
    model_with("verbose", 0)
    with zipfile.ZipFile("model.zip", "a") as model, model.open("more.pth", "w") as file:
        torch.save(Marks(), file)
    refused(longstride.behavior, "CartPole-v1", policy="model.zip", words="installed.mark.*--trust")


def test_what_only_training_needs_is_not_opened():
    open_model(model_with("lr_schedule", serialized(Marks())))
    open_model(model_with("env", "installed:Id-v0"))
    assert not Path("called").exists()


def test_statistics_are_checked_and_trust_opens_a_model():
    model_with("anything", serialized(Marks()))
    Path("s.pkl").write_bytes(pickle.dumps(Marks()))
    refused(longstride.behavior, "CartPole-v1", policy="good.zip", vec_normalize="s.pkl")
    planned("behavior", envs="CartPole-v1", policy="model.zip", trust=True)
    assert Path("called").exists()


def test_a_model_may_name_networks_optimisers_and_own_code():
    import own

    keywords = {"activation_fn": own.Activation, "optimizer_class": torch.optim.SGD}
    sb3.DQN("MlpPolicy", "CartPole-v1", policy_kwargs=keywords, buffer_size=9).learn(8).save("m")
    assert open_model(Path("m.zip").read_bytes()).model.policy_kwargs == keywords


RUNS = "open('called', 'w').close()\ndef wrapper(env):\n    return env\n"


@pytest.fixture
def received(monkeypatch):
    """Work in somebody's run folder."""
    Path("received/trials").mkdir(parents=True)
    Path("received/study.json").touch()
    monkeypatch.chdir("received")
    return Path.cwd()


@pytest.mark.parametrize("place", [".", "trials"])
@pytest.mark.parametrize("file", ["extras.py", "extras.pyc", "extras/__init__.pyc"])
def test_no_form_of_module_runs_from_inside_a_run_folder(received, monkeypatch, place, file):
    monkeypatch.chdir(place)
    Path("source").write_text(RUNS)
    py_compile.compile("source", file) if file.endswith("c") else Path("source").rename(file)
    arguments = gym.make("CartPole-v1"), variant_file("extras:wrapper")
    refused(longstride.wrap, *arguments, words="extras:wrapper.*run folder.*--trust")
    assert str(Path.cwd()) not in sys.path
    longstride.wrap(*arguments, trust=True)
    assert Path("called").exists()


def test_a_run_folder_on_the_path_is_refused_from_outside_too(received, monkeypatch):
    Path("extras.py").write_text(RUNS)
    monkeypatch.syspath_prepend(received)
    monkeypatch.chdir("..")
    file = variant_file("extras:wrapper")
    refused(longstride.wrap, gym.make("CartPole-v1"), file, words="run folder")


def test_naming_a_module_from_elsewhere_does_not_put_a_run_folder_on_the_path(received):
    longstride.wrap(gym.make("CartPole-v1"), variant_file("installed:Plain"))
    refused(longstride.wrap, gym.make("CartPole-v1"), variant_file("no:X"), words="no module")
    assert str(received) not in sys.path


def test_a_folder_named_like_a_module_of_python_does_not_let_that_run():
    Path("this").mkdir()
    refused(longstride.wrap, gym.make("CartPole-v1"), variant_file("this:s"), words="--trust")
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", [".numba_config.yaml", "matplotlibrc"])
def test_the_settings_of_a_library_in_a_run_folder_are_refused(received, name):
    Path(name).touch()
    refused(dry_run, "train", "CartPole-v1", words=name)
    refused(CliRunner().invoke, app, ["report", "."], catch_exceptions=False, words=name)


def test_no_file_of_a_run_folder_stands_in_for_a_library_in_a_command_or_its_workers(received):
    for library in ("gymnasium", "loky", "multiprocessing", "numpy", "psutil", "typing"):
        Path(f"{library}.py").write_text(RUNS)
    line = "train cliffwalk --learner q --steps 200 --trial-time 100 --out ../again"
    assert command_json(line)["env_steps"] >= 200
    assert not Path("called").exists()
