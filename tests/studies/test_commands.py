import csv
import html
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import command, command_json, contents, planned
from toys import Script

import longstride
from longstride.cli.main import main
from longstride.envs.catalog import resolve
from longstride.studies.commands import quoted
from longstride.studies.costs import estimate

pytestmark = pytest.mark.renders_figures


def test_a_search_ends_with_a_macro_a_verdict_and_a_report():
    found = command_json("search maze --steps 6k --budget 9 --confirm 2 --max-length 3 --out run")
    names = resolve("maze").layout.action_names
    assert found["macro"] == [names[index] for index in found["indices"]]
    assert len(found["macro"]) in (2, 3)
    assert found["gain"]["low"] < 0 < found["gain"]["high"]
    assert found["verdict"] == "inconclusive"
    assert found["gain"]["mean"] == pytest.approx(
        (sum(found["scores"]) - sum(found["baseline_scores"])) / 2
    )
    assert (found["runs"], found["runs_reused"]) == (13, 0)
    assert 13 * 6000 <= found["env_steps"] < 13 * 6100
    assert json.loads(json.dumps(longstride.load("run").to_json())) == found

    page = Path("run/report.html").read_text()
    assert html.escape(found["reason"], quote=False)[:40] in page
    assert page.count("data:image/svg") == len(list(Path("run/figures").glob("*.pdf"))) == 5
    assert "http" not in page
    rows = list(csv.DictReader(Path("run/results.csv").read_text().splitlines()))
    assert [float(row["score"]) for row in rows if row["role"] == "confirm"] == found["scores"]
    assert len(list(Path("run/trials").glob("*.safetensors"))) == 4

    Path("run/report.html").unlink()
    assert f"whether {','.join(found['macro'])} helps" in command("report run").stdout
    assert Path("run/report.html").read_text().count("data:image/svg") == 5
    assert longstride.train("maze-sparse", macro="run/macro.json", steps=500).macro_share > 0


def test_training_on_the_real_emulator():
    short = {"steps": 700, "settings": {"n_envs": 2}, "env_args": {"max_episode_steps": 50}}
    result = longstride.train("Breakout", macro="LEFT,FIRE", **short)
    assert result.episodes > 0
    assert 700 <= result.env_steps < 700 + 2 * 2
    assert result.macro_share == pytest.approx(1 / 5, abs=0.1)  # one of five choices
    # Each macro adds a step, unless a life is lost on its first.
    macros = round(result.macro_share * result.decisions)
    assert macros - 10 <= result.env_steps - result.decisions <= macros


def test_workers_beyond_a_searchs_batch_do_not_shorten_its_estimate():
    plan = planned("search", env="maze", steps="5M", confirm=0)
    few, many = (estimate(plan, workers) for workers in (4, 64))
    assert plan.batches == [4] * 12 + [2]
    assert few.workers == many.workers == 4


def test_a_dry_run_prices_the_study_and_writes_nothing():
    cost = command_json("search Pong --steps 5M --dry-run")
    assert (cost["runs"], cost["env_steps"]) == (70, 350_000_000)
    assert cost["estimated_seconds"] > 3600
    assert command_json("search Pong --strategy repeat --confirm 1 --dry-run")["runs"] == 6 + 2
    assert not contents()


def test_help_lists_and_refusals_do_not_load_torch():
    code = """
import contextlib, sys
from longstride.cli.main import main
for line in ["--help", "list", "search maze --set n_env=1", "search maze --dry-run"]:
    sys.argv[1:] = line.split()
    with contextlib.suppress(SystemExit):
        main()
sys.exit("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert "Usage: longstride" in done.stdout
    assert "maze-super-sparse" in done.stdout
    assert "Did you mean n_envs" in done.stderr
    assert "70 runs" in done.stdout


REFUSALS = {
    "search mase": "Did you mean maze",
    "search maze --learner pop": "a2c, ppo",
    "search maze --strategy gentic": "Did you mean genetic",
    "search maze --steps lots": "not a count",
    "search maze --steps 0": "steps = '0'",
    "search maze --budget 0": "budget = '0'",
    "search maze --budget 2M": "limit of 1,000,000",
    "search maze --max-length 1": "max_length = '1'",
    "search maze --confirm -1": "confirm = '-1'",
    "search maze --seed -1": "seed = '-1'",
    "search maze --workers 0": "workers = '0'",
    "search maze --device tpu": "auto, cpu, cuda",
    "search maze --set learning_rat=1": "Did you mean learning_rate",
    "search maze --set gamma=2": "gamma = 2",
    "search maze --set ppo.n_steps=2": "doesn't use ppo",
    "search maze --set network=nature": "needs images",
    "search maze --set n_steps=1e12": "memory",
    "search maze --no-such-flag": "no-such-flag",
    "search Pendulum-v1 --learner sb3:SAC": "no macros to search",
    "train maze --macro LEFT,FIRE": "'LEFT'",
    "train maze --macro MOVE_FORWARD*0": "from 1 to the limit of 1,000",
    "train maze --macro holds:1001": "from 1 to the limit of 1,000",
    "train maze --macro 0*600,1*600": "over the limit of 1,000",
    "train maze --repeat 0": "repeat = '0'",
    "compare maze --repeat 1001": "repeat = '1001'",
    "compare maze --repeat 100 --macro 0*11": "over the limit of 1,000",
    "train maze --learner q --set pace=step": "q can't use pace=step",
    "train maze --variant notes": "neither a variant.json nor a macro.json",
    "train maze --variant notes/thesis.txt": "not valid JSON",
    "train maze --out notes": "not empty",
    "train maze --out notes/thesis.txt": "not a folder",
    "train maze --out notes/thesis.txt/run": "Can't write",
    "train maze --steps 100 --seed 1 --out trained": "seed was 0 and is now 1",
    "search maze --out trained": "another study",
    "report notes": "no study.json",
    "report nowhere": "not a folder",
}
if not torch.cuda.is_available():
    REFUSALS["search maze --device cuda"] = "no GPU"


def test_bad_input_gets_one_message_and_status_2_and_changes_nothing(monkeypatch, capfd):
    Path("notes").mkdir()
    Path("notes/thesis.txt").write_text("mine")
    longstride.train("maze", steps=100, out="trained")
    before = contents()
    for line, message in REFUSALS.items():
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["longstride", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        said = capfd.readouterr()
        assert (exit.value.code, said.out, said.err.count("Error")) == (2, "", 1), line
        assert message in said.err, line
        assert contents() == before, line


class Hostile(Script):
    def get_action_meanings(self):
        return ["=cmd|<script>", r"$\bad{$", "[/bold]"]


def test_users_names_stay_text():
    longstride.train(Hostile, macro=(0, 1, 2), steps=200, out="run")
    assert "=cmd|&lt;script&gt;" in Path("run/report.html").read_text()
    [row] = csv.DictReader(Path("run/results.csv").read_text().splitlines())
    assert row["macro"] == r"'=cmd|<script>,$\bad{$,[/bold]"


@pytest.mark.parametrize(
    "word", ["LEFT*16,FIRE", "a b", '{"repeat": 2}', "C:\\my runs\\", 'a\\"&b']
)
def test_the_next_command_is_quoted_for_each_platforms_shell(word, monkeypatch):
    assert shlex.split(quoted(word)) == [word]
    monkeypatch.setattr(sys, "platform", "win32")
    assert quoted(word) == subprocess.list2cmdline([f" {word}"]).replace(" ", "", 1)
    assert quoted(r"runs\demo") == r"runs\demo"
