"""Run folders of the first release keep working, and fresh runs keep its keys and seeds.

`project/` is a user's folder as commit 4080309 left it, and `expected/` holds its results.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from release.cases import (
    CHECKPOINTED,
    EXPECTED,
    FRESH,
    PROJECT,
    STORED,
    UNFINISHED,
    command,
    perform,
    plain,
    rows,
    trials,
)
from safetensors.numpy import load_file

import longstride

STOPPED = ["unfinished", *(f"checkpoint-{name}" for name in CHECKPOINTED)]


@pytest.fixture(autouse=True)
def _users_project(tmp_path, monkeypatch):
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("corridor", None)


def released(name):
    return json.loads((EXPECTED / f"{name}.json").read_text())


def assert_holds(found, expected, where="result"):
    """All that is expected is there. Results may gain fields."""
    if isinstance(expected, dict):
        for key, each in expected.items():
            assert_holds(found[key], each, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, each in enumerate(expected):
            assert_holds(found[index], each, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9), where
    else:
        assert found == expected, where


def trial_files():
    paths = Path("runs").glob("**/trials/*")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def keys(lines):
    return {line.split()[0] for line in lines}


def without_reuse(result):
    """A result but for `runs_reused`, in each of its stages too."""
    kept = {key: each for key, each in result.items() if key != "runs_reused"}
    if "stages" in kept:
        kept["stages"] = {name: without_reuse(each) for name, each in kept["stages"].items()}
    return kept


@pytest.mark.parametrize("name", [*STORED, *STOPPED])
def test_a_released_folder_loads(name):
    expected = released(name)
    result = longstride.load(expected["folder"])
    assert_holds(plain(result), expected["loaded"])
    assert result.finished == (name in STORED)


@pytest.mark.parametrize("name", [*STORED, "unfinished", "checkpoint-q"])
def test_a_released_folder_reports(name):
    expected, before = released(name), trial_files()
    assert_holds(command(f"report {expected['folder']}"), expected["loaded"])
    assert "</html>" in Path(expected["folder"], "report.html").read_text()
    if name in STORED:
        assert trials(expected["folder"]) == expected["trials"]
    assert trial_files() == before


@pytest.mark.parametrize("name", STORED)
def test_the_same_command_finds_a_released_folder_and_trains_nothing(name):
    expected, before = released(name), trial_files()
    result = perform(STORED[name][0])
    assert result["folder"] == expected["folder"]
    assert result["runs_reused"] == result["runs"]
    assert_holds(result, without_reuse(expected["loaded"]))
    assert trial_files() == before


@pytest.mark.parametrize("name", ["train", "compare"])
def test_the_study_file_in_a_released_folder_repeats_it(name):
    folder, before = released(name)["folder"], trial_files()
    result = longstride.run(f"{folder}/study.toml", out=folder, workers=1)
    assert result.runs_reused == result.runs == released(name)["loaded"]["runs"]
    assert trial_files() == before


@pytest.mark.parametrize("name", [name for name, (_, larger) in STORED.items() if larger])
def test_a_released_folder_extends_by_only_the_new_trials(name):
    expected, before = released(name), trial_files()
    result = perform(STORED[name][1])
    assert result["folder"] == expected["folder"]
    assert_holds(result, expected["extended"]["result"])
    assert trials(result["folder"]) == expected["extended"]["trials"]
    after = trial_files()
    assert before.items() < after.items()
    added = {path.name.partition(".")[0] for path in after.keys() - before.keys()}
    assert added == keys(expected["extended"]["trials"]) - keys(expected["trials"])


def test_an_unfinished_released_search_ends_as_it_would_have():
    expected, before = released("unfinished"), trial_files()
    result = perform(UNFINISHED)
    assert (result["folder"], result["runs"], result["runs_reused"]) == (expected["folder"], 8, 3)
    assert_holds(result, expected["finished"]["result"])
    assert trials(result["folder"]) == expected["finished"]["trials"]
    assert before.items() < trial_files().items()


@pytest.mark.parametrize("name", CHECKPOINTED)
def test_training_goes_on_from_a_released_checkpoint(name):
    expected = released(f"checkpoint-{name}")
    folder = Path(perform(CHECKPOINTED[name])["folder"])
    assert trials(folder) == expected["trials"]
    assert [row["resumed"].lower() for row in rows(folder)] == ["true"]
    assert not list(folder.glob("checkpoints/*"))
    # The few updates that are left end here only from the stored weights, optimiser and counters.
    [weights] = map(load_file, folder.glob("trials/*.safetensors"))
    for key, tensor in load_file(EXPECTED / f"checkpoint-{name}.safetensors").items():
        np.testing.assert_allclose(weights[key], tensor, atol=1e-4, err_msg=key)


def test_released_weights_can_be_played():
    command(f"play {released('train')['folder']} --steps 10 --out film.gif")
    with Image.open("film.gif") as film:
        assert film.n_frames > 1


@pytest.mark.parametrize("name", FRESH)
def test_a_fresh_run_has_the_released_keys_seeds_and_tabular_scores(name):
    perform(f"{FRESH[name]} --out fresh")
    assert trials("fresh") == released("fresh")[name]
