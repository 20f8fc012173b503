import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from helpers import command, command_json, contents, is_gone, start, stored_trials, wait_until

import longstride

SEARCH = "search maze --steps 10k --budget 12 --confirm 3"


def outcome(result):
    return {key: value for key, value in result.items() if key not in ("folder", "runs_reused")}


def test_one_seed_gives_one_result_whatever_the_workers_and_the_interruptions():
    unbroken = command_json(f"{SEARCH} --workers 1 --out unbroken")
    finished = {}
    for stop in ("kill", "ctrl-c"):
        process = start(f"{SEARCH} --workers 2 --out broken", start_new_session=True)
        wait_until(lambda known=finished: len(stored_trials("broken")) >= len(known) + 2)
        children = psutil.Process(process.pid).children(recursive=True)
        if stop == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.wait(60) == (-9 if stop == "kill" else 130)
        assert len(children) >= 2
        wait_until(lambda children=children: all(map(is_gone, children)), 20)
        assert finished.items() <= stored_trials("broken").items()
        finished = stored_trials("broken")

    assert not command_json("report broken")["finished"]
    resumed = command_json(f"{SEARCH} --workers 2 --out broken")
    assert outcome(resumed) == outcome(unbroken)
    assert resumed["runs_reused"] == len(finished) < resumed["runs"] == 18
    assert finished.items() <= stored_trials("broken").items()


def test_a_dead_workers_trial_is_run_again_and_what_environments_print_stays_off_stdout():
    Path("fuse").touch()
    line = "search toys:Noisy --steps 500 --budget 4 --confirm 2 --env-arg die_once=fuse --json"
    done = command(line)
    assert not Path("fuse").exists()
    assert "hello" in done.stderr
    records = [json.loads(path.read_text()) for path in Path("runs").glob("*/trials/*.json")]
    assert [record["error"] for record in records] == [None] * json.loads(done.stdout)["runs"]


def test_a_folder_in_use_is_refused():
    unchanged = []

    def fitness(macro, seed):
        before = contents("run")
        with pytest.raises(longstride.InputError, match="Another process"):
            longstride.optimize(fitness, 2, budget=1, confirm=0, out="run")
        unchanged.append(contents("run") == before)
        return 1.0

    longstride.optimize(fitness, 2, budget=1, confirm=0, out="run")
    assert unchanged == [True]


def test_a_full_disk_leaves_finished_trials_intact(monkeypatch):
    def optimize(**more):
        return longstride.optimize(lambda macro, seed: sum(macro), 3, budget=9, confirm=2, **more)

    def write_half(path, content, write=Path.write_bytes):
        if len(stored_trials("run")) == 5:
            write(path, content[:10])
            raise OSError(28, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        with pytest.raises(longstride.StudyError, match="No space left"):
            optimize(out="run")
    assert len(list(Path("run/trials").iterdir())) == 5
    assert optimize(out="run") == optimize()


def test_a_folder_from_a_newer_release_says_so():
    Path("study.json").write_text('{"format": 99, "kind": "search"}')
    with pytest.raises(longstride.InputError, match="newer"):
        longstride.load(".")
