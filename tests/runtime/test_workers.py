import ctypes
import dataclasses
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import command, is_gone, start, wait_until
from toys import Script

import longstride
from longstride.runtime import progress, supervisor
from longstride.runtime.folder import RunFolder
from longstride.runtime.pools import Workers
from longstride.runtime.progress import Progress
from longstride.runtime.record import Labels, Measures
from longstride.runtime.runner import Runner
from longstride.runtime.trial import FitnessSpec, Outcome, Spec, Trial
from longstride.runtime.worker import _death_in_words

STUCK = """
import ctypes, multiprocessing, os, subprocess
from pathlib import Path
from toys import Noisy

class Stuck(Noisy):
    def step(self, action):
        if multiprocessing.parent_process():
            apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
            orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
            Path("part").write_text(f"{os.getpid()} {apart.pid} {int(orphan)}")
            Path("part").replace("pids")
            ctypes.PyDLL(None).sleep(600)  # which keeps Python's lock, so no thread can run
        return super().step(action)
"""

TALKER = """
import ctypes
from toys import Noisy

class Talker(Noisy):
    def get_action_meanings(self):
        ctypes.CDLL(None).printf(b"hello from C")
        return ["\\x1b]0;title\\x07", "\\x9b2J"]
"""


def pids():
    wait_until(Path("pids").exists)
    return [int(pid) for pid in Path("pids").read_text().split()]


@pytest.fixture(params=["forked", "spawned"])
def _both_starts(request, monkeypatch):
    """Workers are forked on Linux, and spawned on macOS and Windows."""
    if request.param == "forked" and sys.platform != "linux":
        pytest.skip("workers are forks only on Linux")
    monkeypatch.setattr(supervisor, "FORKS", request.param == "forked")


def test_a_worker_stuck_in_native_code_and_what_it_started_end_with_a_killed_coordinator():
    Path("stuck.py").write_text(STUCK)
    with start("compare stuck:Stuck --learner q --seeds 1", start_new_session=True) as study:
        processes = [*map(psutil.Process, pids()), *psutil.Process(study.pid).children()]
        os.killpg(study.pid, signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, processes)), 20)


@pytest.mark.usefixtures("_both_starts")
def test_a_trial_past_its_time_limit_counts_as_crashed_and_the_others_go_on():
    def fitness(macro, seed):
        if macro == (0, 0):
            ctypes.PyDLL(None).sleep(600)
        return len(macro)

    options = {"budget": 4, "max_length": 2, "confirm": 0, "start_from": [(0, 0)]}
    found = longstride.optimize(fitness, 3, trial_time="1s", **options)
    assert found.macro != (0, 0)
    assert "no score: The trial was stopped at its time limit of 1 s." in found.warnings[0]
    with pytest.raises(longstride.InputError, match="trial_time"):
        longstride.train("maze", trial_time=0)


def test_a_trial_that_stalls_in_this_process_is_named(monkeypatch, warned):
    monkeypatch.setattr(FitnessSpec, "quiet_seconds", 0)
    monkeypatch.setattr(progress, "_CHECK_SECONDS", 0.01)
    longstride.optimize(lambda *_: len(wait_until(lambda: warned.text)), 2, budget=1, confirm=0)
    assert "--trial-time" in warned.messages[0]


def run_on_workers(specs, count):
    pool = Workers(count)
    try:
        runner = Runner(RunFolder(Path()), pool, Progress("", len(specs), shown=False))
        return runner.run([Trial(spec, Labels("train")) for spec in specs])
    finally:
        pool.close()


def spec_type(function):
    """Local, so that it travels to the workers as code."""

    @dataclasses.dataclass(frozen=True)
    class Probe(Spec):
        number: int

        def stored(self):
            return {"number": self.number}

        def run(self, workspace):
            return Outcome(Measures(score=function(self.number, workspace.slot)))

    return Probe


def test_spawned_workers_give_the_result_that_forked_ones_give(monkeypatch):
    def compare(out):
        return longstride.compare(lambda: Script([1, 2]), repeat=2, steps=400, seeds=2, out=out)

    usual = compare("usual")
    monkeypatch.setattr(supervisor, "FORKS", False)
    assert compare("spawned") == usual
    probe = spec_type(lambda *_: "torch" in sys.modules)
    probe.imports = ("torch",)
    assert run_on_workers([probe(0)], 1)[0].measures.score == 0


def test_a_trial_that_raises_or_kills_its_worker_is_tried_once_more():
    def work(number, slot):
        with Path(f"tries-{number}").open("a") as tries:
            tries.write("x")
        is_first_try = Path(f"tries-{number}").read_text() == "x"
        if number == 0 and is_first_try:
            os._exit(0)
        if number == 1:
            raise RuntimeError("a bad trial")
        return number

    records = run_on_workers(list(map(spec_type(work), range(3))), 2)
    assert [record.measures.score for record in records] == [0, None, 2]
    assert [Path(f"tries-{number}").read_text() for number in range(3)] == ["xx", "xx", "x"]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forks only on Linux")
def test_workers_share_one_import_of_torch_but_no_random_state():
    probe = spec_type(lambda *_: np.random.random() + ("torch" in sys.modules))
    probe.imports = ("torch", "numpy.random")
    first, second = (record.measures.score for record in run_on_workers([probe(0), probe(1)], 2))
    assert 1 <= min(first, second) < max(first, second)


@pytest.mark.parametrize("where", ["__init__", "reset", "step"])
def test_an_environment_that_exits_fails_the_study(where):
    quitter = type("Quitter", (Script,), {where: lambda *_, **__: sys.exit(0)})
    with pytest.raises(longstride.StudyError, match=r"test_workers.py, line .* sys.exit\(0\)"):
        longstride.train(quitter, learner="q", steps=10)


def test_a_module_that_exits_fails_the_command():
    Path("quits.py").write_text("import sys; sys.exit(0)")
    assert "quits.py, line 1, called sys.exit(0)" in command("train quits:Env", status=1).stderr


def test_neither_c_output_nor_escape_sequences_reach_the_result(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("talker.py").write_text(TALKER)
    done = command("train talker:Talker --learner q --steps 50 --json")
    assert json.loads(done.stdout)["finished"]
    assert "hello from C" in done.stderr
    compared = command("compare talker:Talker --learner q --steps 50 --seeds 1 --macro 0,1")
    assert r"\x1b]0;title\x07,\x9b2J" in compared.stdout
    refused = command("train talker:Talker --macro UP,UP", status=2)
    assert r"\x9b2J" in refused.stderr
    for each in (done, compared, refused):
        assert not {*"\x1b\x07\x9b"} & {*each.stdout, *each.stderr}


def test_a_workers_death_is_put_in_words_without_signals_on_windows(monkeypatch):
    assert _death_in_words(-9).startswith(" of signal 9 (Killed")
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr(signal, "SIGKILL")
    assert _death_in_words(-15) == " with exit status -15"


def test_ctrl_c_as_the_first_worker_starts_is_an_interrupt(monkeypatch):
    def interrupt(process):
        raise KeyboardInterrupt

    monkeypatch.setattr("multiprocessing.process.BaseProcess.start", interrupt)
    with pytest.raises(KeyboardInterrupt):
        longstride.compare("cliffwalk", learner="q", repeat=2, steps=200, seeds=2)


def test_the_safe_path_with_which_workers_start_is_not_left_to_the_users_code(monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    probe = spec_type(lambda *_: "PYTHONSAFEPATH" in os.environ)
    assert run_on_workers([probe(0)], 1)[0].measures.score == 0
    assert "PYTHONSAFEPATH" not in os.environ
