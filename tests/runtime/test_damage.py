import errno
import fcntl
import json
from pathlib import Path

import pytest
from helpers import build, config_of, new_log

import longstride
from longstride import dispatch
from longstride.deploy.play import film_agent
from longstride.runtime.checkpoint import restore_checkpoint, save_checkpoint
from longstride.runtime.files import write_atomically
from longstride.runtime.training import WEIGHTS
from longstride.studies import launch
from longstride.tuning.race_log import RaceSpec


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(dispatch, "write_report", lambda result: None)


def train():
    return longstride.train("deep-sea", learner="q", steps=300, out="run")


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def flip_last_byte(path):
    *start, last = path.read_bytes()
    path.write_bytes(bytes([*start, last ^ 1]))


def with_score(trial, score):
    return trial | {"result": trial["result"] | {"score": score}}


DAMAGE = {
    "empty": lambda trial, weights: trial.write_text(""),
    "a list": lambda trial, weights: trial.write_text("[]"),
    "another score": lambda trial, weights: edit(trial, lambda t: with_score(t, 99)),
    "one bit": lambda trial, weights: flip_last_byte(weights),
    "cut": lambda trial, weights: weights.write_text("cut"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_trial_is_trained_again(damage, warned):
    whole = train()
    [trial], [weights] = (Path("run/trials").glob(f"*.{end}") for end in ("json", WEIGHTS))
    DAMAGE[damage](trial, weights)

    if "bit" in damage or "cut" in damage:
        with pytest.raises(longstride.InputError, match=f"{weights} is damaged"):
            film_agent(Path("run"), None, 5, 0, None)
    else:
        assert not longstride.load("run").finished
    again = train()
    assert (again.runs_reused, again.score) == (0, whole.score)
    assert "is damaged" in warned.text
    assert train().runs_reused == 1


def test_deleted_weights_cost_no_training():
    train()
    next(Path("run/trials").glob("*.safetensors")).unlink()
    assert train().runs_reused == 1


@pytest.mark.parametrize(
    "line", ["\0\0", "[1]", "3", '{"trial": "a"}', '{"finished": "x"}', '{"trail": "a"}']
)
def test_a_damaged_plan_is_named_and_written_anew(line):
    whole = train()
    Path("run/plan.jsonl").write_text(f"{line}\n")
    with pytest.raises(longstride.InputError, match=r"plan.jsonl is damaged.*command again"):
        longstride.load("run")
    assert (again := train()) == whole
    assert again.runs_reused == 1


def test_a_damaged_header_is_named_and_its_way_on_keeps_the_trials():
    train()
    edit(Path("run/study.json"), lambda header: header | {"details": {}})
    for action in (train, lambda: longstride.load("run")):
        with pytest.raises(longstride.InputError, match=r"study.json is damaged.*delete that"):
            action()
    Path("run/study.json").unlink()
    assert train().runs_reused == 1


def test_a_damaged_checkpoint_is_not_gone_on_from(warned):
    path = Path("checkpoint")
    with build(config_of("deep-sea", "a2c")) as (config, learner):
        save_checkpoint(path, learner, log := new_log(config), {}, {})
        flip_last_byte(path)
        assert not restore_checkpoint(path, learner, log, {}, {})
    assert "damaged" in warned.text


def test_an_os_error_in_users_code_is_not_blamed_on_the_folder():
    class Strategy:
        def __init__(self, space, rng):
            Path("my-table.csv").read_text()

    with pytest.raises(FileNotFoundError, match="my-table"):
        longstride.optimize(lambda macro, seed: 0, 2, strategy=Strategy, out="run")


def test_a_file_system_without_locks_is_named(monkeypatch):
    def flock(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(longstride.InputError, match="file system of run has no locks"):
        train()


def test_a_retry_never_rewrites_a_finished_search_but_mends_an_unfinished_one(warned):
    def fitness(macro, seed):
        if Path("crash").exists() and (macro.count(2) > 1 or seed % 4 == 0):
            raise RuntimeError("flaky")
        return sum(macro) + seed % 7

    def optimize(out="run"):
        return longstride.optimize(fitness, 3, budget=16, confirm="auto", out=out)

    clean = optimize(None)
    Path("crash").touch()
    first = optimize()
    Path("crash").unlink()
    assert first.macro != clean.macro
    assert None in first.baseline_scores
    assert optimize() == optimize() == first
    assert "not tried again" in warned.text

    # Without a choice, nothing rests on the failures.
    edit(Path("run/ledger.json"), lambda old: old | {"failures": []})
    Path("run/plan.jsonl").write_text("")
    assert optimize().macro == clean.macro


def test_a_retry_never_rewrites_a_finished_tune(monkeypatch):
    def run(self, workspace, run=RaceSpec.run):
        if self.config.variant.macros:
            raise RuntimeError("flaky")
        return run(self, workspace)

    def tune():
        return longstride.tune("deep-sea", learner="q", steps=400, budget=6, confirm=0, out="run")

    monkeypatch.setattr(launch, "_pool", lambda plan, options: launch.ThisProcess())
    with monkeypatch.context() as patch:
        patch.setattr(RaceSpec, "run", run)
        first = tune()
    assert "flaky" in first.warnings[0]
    assert (again := tune()) == first
    assert again.runs_reused == again.runs


def test_a_file_is_replaced_once_its_reader_has_closed_it_as_on_windows(monkeypatch):
    refusals = [PermissionError(13, "Access is denied")] * 2

    def replace(source, target, replace=Path.replace):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    Path("report.html").write_text("old")
    monkeypatch.setattr(Path, "replace", replace)
    write_atomically(Path("report.html"), "new")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"report.html": "new"}
