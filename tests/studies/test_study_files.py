from pathlib import Path

import pytest
from helpers import command_json, contents, planned

import longstride
from longstride.envs.catalog import resolve
from longstride.macros.file import macros_json
from longstride.macros.parsing import parse_macros
from longstride.macros.published import PUBLISHED
from longstride.runtime.stored import stored_config
from longstride.stages import run
from longstride.stages.files import built_in_studies
from longstride.studies.plan import study_toml
from longstride.studies.settings import Options, StagesStudy

pytestmark = pytest.mark.usefixtures("in_this_process")

STAGES = """
learner = "q"
steps = 2000
settings = { n_envs = 4, "ppo.n_steps" = 8 }

[[stage]]
name = "find"
command = "search"
env = "maze"
budget = 4
confirm = 0

[[stage]]
name = "use"
command = "compare"
env = ["maze-sparse", "maze-very-sparse"]
macro = "stage:find"
seeds = 2
episodes = 2

[[stage.variant]]
name = "bold"
macro = { maze-sparse = "0,0", "Maze Very Sparse" = "1,1" }
settings = { learning_rate = 1 }
"""


def check_study(study, **values):
    return run.check_study(StagesStudy(study=study, **values), Options())


def test_stages_pass_their_macro_on_and_run_in_parts():
    Path("study.toml").write_text(STAGES)
    with pytest.raises(longstride.InputError, match="needs the macro of find"):
        longstride.run("study.toml", stage="use", out="run")
    assert not Path("run").exists()
    assert not longstride.run("study.toml", stage="find", out="run").finished
    half, both = (
        longstride.run("study.toml", stage="use", env=env, out="run")
        for env in ("maze-very-sparse", "maze-sparse")
    )
    assert (half.stages["use"].runs, half.finished) == (6, False)
    assert "use on maze-sparse" in half.warnings[0]
    assert (both.stages["use"].runs, both.finished) == (12, True)

    whole = command_json("run run/study.toml --out run")
    assert whole["runs"] == whole["runs_reused"] == 16
    macros = [each["macro"] for each in whole["stages"]["use"]["results"]]
    found = whole["stages"]["find"]["macro"]
    assert macros == [None, found, ["MOVE_FORWARD"] * 2, None, found, ["TURN_LEFT"] * 2]
    assert 'href="use/report.html"' in Path("run/report.html").read_text()


def test_other_settings_take_the_next_default_folder():
    Path("study.toml").write_text(STAGES)
    first = longstride.run("study.toml", stage="find").folder
    assert check_study("study.toml").root == first
    assert check_study("study.toml", settings={"n_envs": 2}).root.name == f"{first.name}-2"


def test_a_setting_that_names_a_learner_reaches_only_its_stages():
    chosen = check_study("macro-maze", settings={"ppo.n_steps": 64}).chosen
    configs = [config for _, plan in chosen for config, _ in plan.workload]
    steps = {(each.learner, dict(each.settings).get("n_steps")) for each in configs}
    assert steps == {("a2c", 5), ("curiosity", 5), ("ppo", 64), ("q", None)}
    with pytest.raises(longstride.InputError, match="doesn't use dqn"):
        check_study("macro-maze", settings={"dqn.gamma": 0.5})
    stage = '[[stage]]\nname = "a"\ncommand = "behavior"\nenv = "gridworld"'
    Path("study.toml").write_text(f'settings = {{ "q.learning_rate" = 0.9 }}\n{stage}')
    [(_, plan)] = check_study("study.toml").chosen
    assert plan.workload[0][0].settings.learning_rate == 0.9


def test_a_setting_named_policy_is_not_taken_for_a_file():
    values = {"env": "maze", "learner": "sb3:PPO", "settings": {"policy": "MlpPolicy"}}
    assert 'policy = "MlpPolicy"' in study_toml(planned("train", **values).study)


def test_a_run_folder_holds_the_file_that_repeats_it():
    Path("m.json").write_text(macros_json([("LEFT", "LEFT")], {}))
    options = {"learner": "q", "explore": "switching:rate=0.1", "settings": {"q.gamma": 0.5}}
    first = longstride.train("gridworld", macro="m.json", steps=900, seed=4, out="a", **options)
    Path("m.json").unlink()
    assert longstride.run("a/study.toml", out="b") == first
    assert longstride.run("a/study.toml", out="a").runs_reused == 1


def test_files_as_people_type_them():
    def identity(text):
        Path("study.toml").write_bytes(text.encode())
        return check_study("study.toml").chosen[0][1].identity

    clean = 'command = "search"\nenv = "maze"\nsteps = 5000\nmax_length = 3\n[settings]\nn_envs = 2'
    typed = '\ufeffCommand="Search"\r\n\r\n ENV = " Maze"\r\n'
    typed += "steps = 5e3\r\nmax-length = 3\r\n[Set]\r\nN_ENVS=2"
    assert identity(typed) == identity(clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "seeds = 2",
            "seedss = 2",
            "stage use: Unknown key for compare: 'seedss'. Did you mean seeds",
        ),
        ("steps = 2000", "step = 2000", "Did you mean steps"),
        ("steps = 2000", "steps = 2k", "line 3"),
        ("steps = 2000", "format = 2", "newer"),
        ("steps = 2000", "#" * 2**20, "1 MiB"),
        ("stage:find", "stage:use", "earlier search stage"),
        ('name = "use"', 'name = "../use"', "needs a name"),
        ('name = "use"', 'name = "Find"', "Two stages"),
        ("learning_rate", "learning_rat", "stage use: Unknown setting"),
        ('env = "maze"', 'env = "gridworld"', "action for maze-sparse: 'UP'"),
        (', "Maze Very Sparse" = "1,1"', "", "none for maze-very-sparse"),
        ("seeds = 2", "seeds = 200000", "limit of 1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_the_whole_file_is_checked_before_any_training(old, new, message):
    Path("study.toml").write_text(STAGES.replace(old, new))
    before = contents()
    with pytest.raises(longstride.InputError, match=message):
        longstride.run("study.toml")
    assert contents() == before


@pytest.mark.parametrize("name", built_in_studies())
def test_the_scale_changes_steps_and_episodes_and_nothing_else(name):
    if "minatar" in name:
        pytest.importorskip("minatar", reason="It is GPL, so only the benchmarks install it.")
    full, small = (check_study(name, scale=scale).chosen for scale in (None, 0.1))
    for (_, large), (_, scaled) in zip(full, small, strict=True):
        assert scaled.runs == large.runs
        for (before, _), (after, _) in zip(large.workload, scaled.workload, strict=True):
            assert stored_config(after) == stored_config(before) | {"steps": before.steps // 10}

        assert [n for _, n in scaled.evaluation] == [n // 10 for _, n in large.evaluation]


def test_the_published_macros_are_valid_in_their_games_and_can_replace_the_searches():
    for learner, games in PUBLISHED.items():
        for game, text in games.items():
            names = resolve(game).layout.action_names
            [macro] = parse_macros(f"published:{learner}", names, game)
            assert [names[action] for action in macro] == text.split(",")
    stages = [part.path for part, _ in check_study("macro-doom", published=True).chosen]
    assert stages == ["repeat", "validate", "transfer"]
    with pytest.raises(longstride.InputError, match="no ppo macro for Enduro"):
        longstride.train("Enduro", macro="published:ppo")


@pytest.mark.parametrize(("env", "gamma"), [("maze", 0.9), ("maze-sparse", 0.5)])
def test_a_part_of_a_stage_takes_only_the_settings_of_its_own_environments(env, gamma):
    Path("study.toml").write_text(
        '[[stage]]\nname = "watch"\ncommand = "behavior"\nenv = ["maze", "maze-sparse"]\n'
        "settings = { gamma = 0.9, maze-sparse = { gamma = 0.5 } }"
    )
    [(_, plan)] = check_study("study.toml", env=[env]).chosen
    assert [config.settings.gamma for config, _ in plan.workload] == [gamma]
