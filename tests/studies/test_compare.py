from pathlib import Path

import numpy as np
import pytest
from helpers import command, command_json
from PIL import Image
from scipy import stats
from toys import Script

import longstride
from longstride.deploy.play import film_agent
from longstride.macros.file import macros_json
from longstride.runtime.folder import RunFolder
from longstride.stats.aggregate import across_tasks, median_steps, steps_to_reach

pytestmark = pytest.mark.usefixtures("in_this_process")

PAPERS = ("MOVE_FORWARD", "MOVE_FORWARD", "TURN_RIGHT")


@pytest.mark.renders_figures
def test_each_variant_meets_the_baseline_of_its_own_environment_and_learner():
    line = "compare maze maze-sparse --learner a2c --learner ppo --steps 6k --seeds 2 --episodes 4"
    found = command_json(f"{line} --macro 0,0,2 --set ppo.n_steps=8 --out run")
    assert found["runs"] == 16
    for baseline, variant in zip(found["results"][::2], found["results"][1::2], strict=True):
        assert baseline["macro"] is baseline["gain"] is baseline["verdict"] is None
        assert (variant["env"], variant["learner"]) == (baseline["env"], baseline["learner"])
        assert tuple(variant["macro"]) == PAPERS
        difference = np.mean(variant["scores"]) - np.mean(baseline["scores"])
        assert variant["gain"]["mean"] == pytest.approx(difference)
    page = Path("run/report.html").read_text()
    for title in ("Reuse and transfer", "Steps to the goal", "Across tasks", "The two effects"):
        assert title in page
    assert "<td>ppo on maze.settings.n_steps</td><td>8</td>" in page
    assert "<td>a2c on maze.settings.n_steps</td><td>5</td>" in page

    played = command_json("play run --steps 30")
    with Image.open(played["path"]) as gif:
        assert gif.n_frames == played["env_steps"]
    assert "Unknown trial" in command("play run --trial abc", status=2).stderr


def test_more_seeds_and_variants_extend_a_study_and_other_variants_do_not():
    def compare(macro, seeds, **settings):
        options = {"macro": macro, "seeds": seeds, "settings": settings}
        return longstride.compare("CartPole-v1", steps=500, out="run", **options)

    first, grown = compare("0,0", 1), compare(["0,0", (1, 1), "0,1+1,0"], 2)
    assert (grown.runs, grown.runs_reused) == (8, 2)
    assert grown.results[1].scores[0] == first.results[1].scores[0]
    assert grown == longstride.load("run") == longstride.run("run/study.toml", out="run")
    with pytest.raises(longstride.InputError, match="another study"):
        compare("1,1,1", 2)
    assert compare("0,0", 1, n_envs=16).runs_reused == 2  # which is the default
    with pytest.raises(longstride.InputError, match=r"study: n_envs was 16 and is now 8\. It"):
        compare("0,0", 1, n_envs=8)


def test_a_macro_file_from_the_maze_runs_with_curiosity_on_doom_and_is_filmed():
    Path("macro.json").write_text(macros_json([PAPERS], {"env": "maze"}))
    options = {"settings": {"n_envs": 2}, "env_args": {"max_episode_steps": 30}, "workers": 1}
    result = longstride.train(
        "doom-super-sparse",
        learner="curiosity",
        macro="macro.json",
        steps=200,
        out="run",
        **options,
    )
    assert result.macro_share > 0
    assert result.score == pytest.approx(30 * -0.0004)
    assert film_agent(Path("run"), None, 12, 0, None).env_steps == 12
    with pytest.raises(longstride.InputError, match="Breakout: 'MOVE_FORWARD'"):
        longstride.compare(["maze", "Breakout"], macro="macro.json")


def test_the_aggregate_is_the_interquartile_mean_resampled_within_tasks():
    tasks = list(np.random.default_rng(0).random((3, 7)))
    ours = across_tasks(tasks)
    assert ours.mean == pytest.approx(stats.trim_mean(np.concatenate(tasks), 0.25))
    assert ours.low < ours.mean < ours.high
    steady = across_tasks([np.zeros(4), np.ones(4)])  # a pooled bootstrap would vary here
    assert steady.low == steady.high == 0.5


def test_a_macro_that_differs_by_task_is_one_variant_across_tasks():
    macro = {"gridworld": "0,0", "downwalk": "1,1"}
    options = {"learner": "q", "explore": ["monolithic", "macro"], "steps": 400, "seeds": 2}
    result = longstride.compare(list(macro), macro=macro, workers=1, out="run", **options)
    assert [each.variant for each in result.aggregate] == [
        "monolithic",
        "macro",
        "each task's macro 1 with monolithic",
        "each task's macro 1 with macro",
    ]
    explored_by_macro = RunFolder(Path("run")).records()[1]
    assert film_agent(Path("run"), explored_by_macro.key, 3, 0, None).env_steps > 0


def test_scores_that_differ_by_rounding_alone_tie_across_tasks():
    envs = [lambda: Script([0.1] * 30), lambda: Script([0.7] * 30)]
    result = longstride.compare(envs, macro="0,0,0", steps=1000, seeds=2, workers=1)
    assert len({score for each in result.results[:2] for score in each.scores}) > 1
    assert [each.interquartile_mean.mean for each in result.aggregate] == [0, 0]


def test_steps_to_a_threshold():
    assert steps_to_reach([None, 0.2, 0.6, 0.4], 0.5, budget=1000) == 750
    assert median_steps([100, None, 300]) == 300
    assert median_steps([100, None]) is None


def test_a_long_macro_pads_no_other_row_and_an_evaluation_score_is_shown_once():
    study = {"learner": "q", "steps": 200, "seeds": 2, "settings": {"score": "evaluation"}}
    result = longstride.compare("deep-sea", macro="LEFT,RIGHT," * 20 + "LEFT", **study, workers=1)
    lines = [line for line in result.lines() if not line.startswith("Next:")]
    assert max(map(len, lines)) < 80
    assert "deployed" not in " ".join(lines)
    assert "Deployed return" not in (result.folder / "report.html").read_text("utf-8")
