"""Run folders of released commits still open. `make_fixtures.py` says how they were made."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import contents
from PIL import Image

import longstride
from longstride.deploy.play import film_agent
from longstride.dispatch import write_report

pytestmark = pytest.mark.usefixtures("in_this_process")

HERE = Path(__file__).parent
FOLDERS = sorted(f"{path.parent.name}/{path.stem}" for path in HERE.glob("*/*.json"))
# Verdicts and intervals may be corrected, and the wording may change.
UNPINNED = {"verdict", "uncorrected_verdict", "low", "high", "intervals", "differences", "p_value"}
UNPINNED |= {"aggregate", "warnings", "reason", "folder"}


@pytest.fixture(autouse=True)
def _users_project(tmp_path, monkeypatch):
    shutil.copytree(HERE / "project", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)


def released(name):
    """Copy a stored folder here, and return it with what its own release made of it."""
    folder = Path(shutil.copytree(HERE / name, Path(name).name))
    return folder, json.loads((HERE / f"{name}.json").read_text())


def assert_holds(found, expected, where="result"):
    """All that is expected is there. Results may gain fields."""
    if isinstance(expected, dict):
        for key in expected.keys() - UNPINNED:
            assert_holds(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, each in enumerate(expected):
            assert_holds(found[index], each, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("name", FOLDERS)
def test_a_released_folder_loads_reports_and_plays(name):
    folder, expected = released(name)
    before = contents(folder)
    result = longstride.load(folder)
    if name == "75b93a3/tune-box":  # It rescaled by default, which now takes a flag.
        command = expected["result"]["next_command"]
        expected["result"]["next_command"] = command.replace(" --set", " --rescale --set", 1)
    if name.endswith("/tune-box"):  # It raced only ppo by default, which now takes a flag.
        command = expected["result"]["next_command"]
        expected["result"]["next_command"] = command.replace(" --steps", " --learner ppo --steps")
    if name == "5d50bad/tune-box":  # It has one seed, whose rise used not to be judged at all.
        expected["result"]["still_improving"] = True
    assert_holds(json.loads(json.dumps(result.to_json())), expected["result"])
    write_report(result)
    assert "</html>" in (folder / "report.html").read_text("utf-8")
    if then := expected["film"]:
        film = film_agent(folder, then["trial"], 600, 0, None)
        assert (film.trial, film.env_steps) == (then["trial"], then["env_steps"])
        if name != "75b93a3/train-box":  # Its policy now samples, as any other does.
            assert film.score == pytest.approx(then["score"])
        with Image.open(film.path) as frames:
            assert frames.n_frames > 1
    assert before.items() <= contents(folder).items()


def test_wrap_takes_released_folders():
    from corridor import Corridor

    tuned, boxed = (released(f"75b93a3/{name}")[0] for name in ("tune", "tune-box"))
    assert longstride.load(tuned).advice == "use"
    assert longstride.wrap(Corridor(), tuned).action_space.n > 2
    env = longstride.wrap(gym.make("MountainCarContinuous-v0"), boxed)
    assert (env.action_space.n, env.observation_space.high.tolist()) == (3, [1, 1])
    searched, expected = released("4080309/search")
    env = longstride.MacroActions(gym.make("longstride/DeepSea-v0"), searched / "macro.json")
    assert env.get_action_meanings()[-1].split(",") == expected["result"]["macro"]


@pytest.mark.parametrize("name", ["4080309/train", "75b93a3/compare", "75b93a3/stages"])
def test_a_study_cannot_go_on_in_a_released_folder_but_its_file_runs_anew(name):
    folder, expected = released(name)
    before = contents(folder)
    with pytest.raises(longstride.InputError, match=r"earlier Longstride.*left as it is"):
        longstride.run(folder / "study.toml", out=folder)
    again = longstride.run(folder / "study.toml", workers=1)
    assert (again.runs, again.runs_reused) == (expected["result"]["runs"], 0)
    assert contents(folder) == before
