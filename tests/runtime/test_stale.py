"""A stored trial is never reused after a change, and always reused without one."""

import collections
import copy
import importlib
import os
import random
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import build, config_of, new_log, planned
from scipy.sparse import csr_array
from toys import Script, Simulator

import longstride
from longstride.runtime.checkpoint import restore_checkpoint, save_checkpoint
from longstride.staleness import LONGSTRIDE
from longstride.trust import is_users

MINE = "from toys import Script\n{}\nclass Mine(Script):\n    def step(self, action):\n{}"
PAYING = "        seen, _, *rest = super().step(action)\n        return seen, {}, *rest\n"


@pytest.fixture(autouse=True)
def _own_modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("longstride.dispatch.write_report", lambda result: None)  # is slow


def forget(*names):
    """As a new process would have."""
    for name in names:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


def train(env, **more):
    sizes = {"steps": 120, "settings": {"n_envs": 1}}
    return longstride.train(env, progress=False, **sizes, **more)


def write_mine(pay, top="", inside=""):
    Path("mine.py").write_text(MINE.format(top, inside + PAYING.format(pay)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (csr_array([[1.0]]), csr_array([[7.0]])),
        (collections.deque([1]), collections.deque([7])),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (torch.zeros(2), torch.ones(2)),
        (types.SimpleNamespace(rate={1}), types.SimpleNamespace(rate={2})),
    ],
)
def test_captured_data_counts_even_where_the_first_steps_do_not_show_it(one, other):
    def factory(table):
        return lambda: Script([1] if table is not None else [])

    first = train(factory(one), out="run")
    again = train(factory(copy.deepcopy(one)), out="run")
    assert (again.runs_reused, again.warnings) == (1, first.warnings)
    with pytest.raises(longstride.InputError, match=r"table \(in .*\) has changed"):
        train(factory(other), out="run")
    envs = [factory(one), factory(other), factory(copy.deepcopy(one))]
    assert len(planned("compare", envs=envs, repeat=2).workload) == 2 * 2


def test_a_module_that_only_step_imports_counts():
    write_mine("pay.PAY", inside="        import pay\n")
    Path("pay.py").write_text("PAY = 1")
    assert [train("mine:Mine").runs_reused for _ in range(2)] == [0, 1]
    Path("pay.py").write_text("PAY = 1  # a change that no step shows")
    forget("mine", "pay")
    with pytest.raises(longstride.InputError, match=r"pay\.py has changed"):
        train("mine:Mine", out=next(Path("runs").iterdir()))
    Path("pay.py").write_text("PAY = 20")
    forget("mine", "pay")
    assert train("mine:Mine").score == 60


@pytest.mark.parametrize("edit", [("PAY", "PAY = 20"), ("20 * PAY", "PAY = 1")])
def test_old_code_in_memory_is_not_stored_as_the_new_file(edit):
    write_mine("PAY", "PAY = 1")
    importlib.import_module("mine")
    write_mine(*edit)
    old = train("mine:Mine")
    assert old.score == 3

    forget("mine")
    new = train("mine:Mine")
    assert (new.score, new.runs_reused) == (60, 0)


def test_a_data_file_counts_and_a_log_does_not():
    reading = "        pay = float(Path('pay.txt').read_text().split()[0])\n"
    logging = "        Path('log').write_text(str(time.time())); Path('log').read_text()\n"
    write_mine("pay", "import time\nfrom pathlib import Path", reading + logging)
    Path("pay.txt").write_text("1 1")
    assert [train("mine:Mine", out="run").runs_reused for _ in range(2)] == [0, 1]
    Path("pay.txt").write_text("1 2")
    with pytest.raises(longstride.InputError, match=r"the file pay\.txt has changed"):
        train("mine:Mine", out="run")
    anyway = train("mine:Mine", out="run", unchecked=True)
    assert anyway.runs_reused == 1
    assert "the file pay.txt" in anyway.warnings[0]


def test_a_study_file_takes_the_flag_that_the_refusal_of_stale_trials_names():
    write_mine("1")
    stage = (
        'name = "a"\ncommand = "train"\nenv = "mine:Mine"\nsteps = 120\nsettings = { n_envs = 1 }'
    )
    Path("study.toml").write_text(f"[[stage]]\n{stage}")
    longstride.run("study.toml", out="run", trust=True)
    Path("mine.py").write_text(Path("mine.py").read_text() + "\nUNUSED = 1\n")
    with pytest.raises(longstride.InputError, match="--unchecked"):
        longstride.run("study.toml", out="run", trust=True)
    anyway = longstride.run("study.toml", out="run", trust=True, unchecked=True)
    assert anyway.stages["a"].runs_reused == 1


def test_a_change_that_only_behaviour_shows_is_another_study(monkeypatch):
    write_mine("float(os.getenv('PAY'))", "import os")
    for pay, reused in [(1, 0), (2, 0), (1, 1)]:
        monkeypatch.setenv("PAY", str(pay))
        result = train("mine:Mine")
        assert (result.score, result.runs_reused) == (3 * pay, reused)


def test_another_release_of_a_package_is_a_change(monkeypatch):
    site = Path("site-packages").absolute()
    (site / "simulation-1.0.dist-info").mkdir(parents=True)
    (site / "simulation-1.0.dist-info/METADATA").write_text("Name: simulation\nVersion: 1.0")
    (site / "simulation.py").write_text("PAY = 1")
    monkeypatch.syspath_prepend(site)
    write_mine("simulation.PAY", "import simulation")
    for hashed, reused in [("a", 0), ("a", 1), ("b", 0)]:
        (site / "simulation-1.0.dist-info/RECORD").write_text(f"simulation.py,sha256={hashed},7")
        assert train("mine:Mine").runs_reused == reused


def test_an_environment_that_ignores_its_seed_or_holds_a_lock_resumes():
    top = "import threading, numpy as np\nLOCK = threading.Lock()"
    write_mine("LOCK.locked() + np.random.default_rng().random()", top)
    first, again = (train("mine:Mine", out="run") for _ in range(2))
    assert (again.runs_reused, again.warnings) == (1, first.warnings)


def test_what_cannot_be_read_counts_as_changed():
    write_mine("bool(TABLE)", "import sqlite3\nTABLE = sqlite3.connect(':memory:')")
    train("mine:Mine", out="run")
    with pytest.raises(longstride.InputError, match="TABLE, which can't be read"):
        train("mine:Mine", out="run")
    assert train("mine:Mine", out="run", unchecked=True).runs_reused == 1


LATE = "        self.count = getattr(self, 'count', 0) + 1\n"


@pytest.mark.parametrize("trial_time", [None, "10m"], ids=["in this process", "in a worker"])
@pytest.mark.parametrize(
    ("reading", "change"),
    [
        ("float(Path('pay').read_text())", lambda: Path("pay").write_text("2")),
        ("len(os.listdir('levels'))", lambda: Path("levels/b").touch()),
        ("importlib.import_module('pay').PAY", lambda: Path("pay.py").write_text("PAY = 2")),
        ("float(os.getenv('LATE_PAY', 1))", lambda: os.environ.update(LATE_PAY="2")),
    ],
    ids=["file", "folder", "module", "variable"],
)
def test_what_is_first_read_late_in_training_counts(reading, change, trial_time, monkeypatch):
    monkeypatch.setenv("LATE_PAY", "1")
    Path("levels").mkdir()
    Path("levels/a").touch()
    Path("pay").write_text("1")
    Path("pay.py").write_text("PAY = 1")
    top = "import importlib, os\nfrom pathlib import Path"
    write_mine(f"{reading} if self.count > 100 else 0", top, LATE)
    more = {"trial_time": trial_time}
    first, again = (train("mine:Mine", **more) for _ in range(2))
    assert again.runs_reused == 1
    change()
    forget("pay")
    assert train("mine:Mine", **more).score == pytest.approx(2 * first.score)


def test_a_checkpoint_from_before_a_change_is_not_gone_on_from(warned):
    path = Path("checkpoint")
    with build(config_of("deep-sea")) as (config, trainer):
        save_checkpoint(path, trainer, log := new_log(config), {}, {"PAY": "a"})
        assert restore_checkpoint(path, trainer, log, {}, {"PAY": "a"})
        assert not restore_checkpoint(path, trainer, log, {}, {"PAY": "b"})
    assert "PAY has changed" in warned.text


def test_a_class_may_hold_instances_of_itself():
    top = "class Cell:\n    def __init__(self, pay): self.pay = pay\nCell.GOAL = Cell(2)"
    write_mine("Cell.GOAL.pay", top)
    assert [train("mine:Mine").runs_reused for _ in range(2)] == [0, 1]
    sys.modules["mine"].Cell.GOAL.pay = 3
    assert train("mine:Mine").score == 9


def test_trials_of_another_longstride_are_not_reused(monkeypatch):
    train("maze")
    monkeypatch.setattr("longstride.studies.plan.longstride_inputs", lambda: {LONGSTRIDE: "next"})
    assert train("maze").runs_reused == 0


def test_counters_and_global_generators_do_not_keep_a_study_from_resuming():
    top = "import random, numpy as np\nVISITS = np.zeros(1)"
    write_mine("random.random() + np.random.random()", top, "        VISITS[0] += 1\n")
    first, again = (train("mine:Mine", out="run") for _ in range(2))
    assert (again.runs_reused, again.warnings) == (1, first.warnings)


def test_a_simulator_that_runs_once_in_a_process_is_probed():
    inputs = planned("train", env=Simulator, settings={"n_envs": 1}).inputs
    assert "what toys:Simulator does in 16 seeded steps" in inputs


def test_what_a_fitness_function_imports_or_captures_counts_but_not_what_it_notes():
    config = {"weight": 1}

    def fitness(macro, seed):
        import pay

        config["seed"] = seed
        return config["weight"] * pay.PAY

    def optimize():
        return longstride.optimize(fitness, 2, budget=2, confirm=0, out="run", progress=False)

    Path("pay.py").write_text("PAY = 1")
    assert [optimize().runs_reused for _ in range(2)] == [0, 2]
    config["weight"] = 2
    with pytest.raises(longstride.InputError, match=r"config \(in the fitness function\)"):
        optimize()
    config["weight"] = 1
    Path("pay.py").write_text("PAY = 20")
    with pytest.raises(longstride.InputError, match=r"pay\.py has changed"):
        optimize()


def test_a_standard_library_behind_a_symlink_is_not_the_users(monkeypatch):
    Path("lib").symlink_to(Path(random.__file__).parent)
    monkeypatch.setattr(random, "__file__", str(Path("lib/random.py").absolute()))
    assert not is_users(random)


def test_trace_files_of_one_name_get_folders_of_their_own():
    log = Path(__file__).parents[1] / "release/project/log.csv"
    for place in "ab":
        Path(place).mkdir()
        Path(place, "log.csv").write_bytes(log.read_bytes())
    a, b, again = (longstride.behavior(traces=f"{each}/log.csv").folder for each in "aba")
    assert a == again != b


def test_a_stage_sees_changed_data_and_idle_settings_as_a_command_does():
    write_mine("self.pay", "from pathlib import Path")
    Path("mine.py").write_text(
        Path("mine.py").read_text()
        + "def make():\n    env = Mine([1])\n    env.pay = float(Path('pay').read_text())\n"
        + "    return env\n"
    )
    stage = 'name = "a"\ncommand = "train"\nenv = "mine:make"\nsteps = 120\n'
    settings = 'settings = { n_envs = 1, precision = "bfloat16" }'
    Path("study.toml").write_text(f"[[stage]]\n{stage}{settings}")
    Path("pay").write_text("1")
    first = longstride.run("study.toml", out="run", progress=False).stages["a"]
    assert any("precision has no effect" in each for each in first.warnings)
    assert longstride.run("study.toml", out="run", progress=False).stages["a"].runs_reused == 1
    Path("pay").write_text("2")
    with pytest.raises(longstride.InputError, match="has changed"):
        longstride.run("study.toml", out="run", progress=False)


RUN = "subprocess.check_output([sys.executable, 'data.py'])"
SCRIPTS = {  # what stands above the fitness function, its value, and the edit
    "a new method": (
        "class A:\n    def f(self): return 1\nclass B(A): pass",
        "B().f()",
        ("pass", "f = lambda _: 2"),
    ),
    "a model's default": ("class C(pydantic.BaseModel):\n    x: int = 1", "C().x", ("= 1", "= 2")),
    "an inner class": (
        "K = 1\ndef f():\n    class W: k = K\n    return W.k",
        "f()",
        ("= 1", "= 2"),
    ),
    "swapped closures": (
        "of = lambda x: lambda: x\na, b = of(1), of(2)",
        "a() - b()",
        ("a, b", "b, a"),
    ),
    "a flag": ("args = argparse.Namespace(rate=1, budget=2)", "args.rate", ("rate=1", "rate=2")),
    "a warm cache": (
        "@functools.cache\ndef f(): return len(open('data.py').read())\nf()",
        "f()",
        None,
    ),
    "a subprocess": ("", f"int({RUN})", None),
    "a pattern": ("", "len(glob.glob('*.lvl'))", None),
    "a space": ("S = MissionSpace(lambda: 'a')", "len(S.sample())", ("'a'", "'ab'")),
}


@pytest.mark.parametrize("case", SCRIPTS)
def test_a_script_extends_its_study_until_what_its_function_rests_on_changes(case):
    top, value, edit = SCRIPTS[case]

    def optimize(top, budget):
        names = {"__name__": "__main__"}
        imports = "import argparse, functools, glob, subprocess, sys, pydantic"
        imports += "\nfrom minigrid.core.mission import MissionSpace"
        top = top.replace("budget=2", f"budget={budget}")
        exec(f"{imports}\n{top}\ndef fitness(macro, seed): return {value}", names)
        return longstride.optimize(names["fitness"], 2, budget=budget, confirm=0, out="run")

    Path("data.py").write_text("print(1)")
    assert [optimize(top, budget).runs_reused for budget in (2, 3)] == [0, 2]
    if edit is None:
        Path("data.py").write_text("print(20)")
        Path("new.lvl").touch()
    with pytest.raises(longstride.InputError, match="has changed"):
        optimize(top.replace(*edit) if edit else top, 3)


def test_what_a_subprocess_writes_is_no_input():
    def fitness(macro, seed):
        subprocess.run([sys.executable, "-c", f"open('score', 'w').write('{seed}')"], check=True)
        return float(Path("score").read_text())

    runs = (longstride.optimize(fitness, 2, budget=2, confirm=0, out="run") for _ in range(2))
    assert [each.runs_reused for each in runs] == [0, 2]
