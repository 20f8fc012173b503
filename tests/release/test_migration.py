"""A stored training means the same, whatever today's defaults are."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import config_of

import longstride
from longstride.agents.settings import DQNSettings
from longstride.exploration.settings import ExplorerSettings
from longstride.learners import LEARNERS, with_settings
from longstride.runtime.migration import migrated
from longstride.runtime.stored import restore_config, stored_config

HERE = Path(__file__).parent


def test_migration_leaves_no_setting_of_a_released_trial_to_a_default():
    specs = [json.loads(path.read_text())["spec"] for path in HERE.glob("*/**/trials/*.json")]
    trainings = [migrated(spec) for spec in specs if "explorer" in spec]
    assert {"q", "a2c", "ppo", "dqn", "sb3:SAC"} <= {spec["learner"] for spec in trainings}
    for spec in trainings:
        assert spec["settings"].keys() == LEARNERS[spec["learner"]].settings.model_fields.keys()
        assert (
            not spec["explorer"] or spec["explorer"].keys() == ExplorerSettings.model_fields.keys()
        )


def test_no_study_goes_on_in_a_folder_of_format_2():
    shutil.copytree(HERE / "5d50bad/train", "old")
    with pytest.raises(longstride.InputError, match="earlier Longstride"):
        longstride.run("old/study.toml", out="old")


def test_an_old_dqn_keeps_its_one_step_targets_when_the_defaults_change(monkeypatch):
    old = config_of("CartPole-v1", "dqn", n_step=1, warm_up="uniform")
    stored = json.loads(json.dumps(stored_config(old)))
    for name in ("history", "n_step", "warm_up"):
        del stored["settings"][name]

    class Changed(DQNSettings):
        history: int = 4
        gamma: float = 0.5

    monkeypatch.setitem(vars(LEARNERS["dqn"]), "settings", Changed)
    assert config_of("CartPole-v1", "dqn").settings.history == 4
    restored = restore_config(stored, old.env)
    assert dict(restored.settings) == dict(old.settings)
    assert dict(with_settings(restored, {"n_envs": 2}).settings) == {
        **dict(old.settings),
        "n_envs": 2,
    }
