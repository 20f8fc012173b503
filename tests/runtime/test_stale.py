"""A stored trial is never reused in silence after a change, and always reused without one."""

import collections
import importlib
import json
import random
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import planned
from scipy.sparse import csr_array
from toys import Script, Simulator

import longstride
from longstride.evidence import modules

MINE = "from toys import Script\n{}\nclass Mine(Script):\n    def step(self, action):\n{}"
PAYING = "        seen, _, *rest = super().step(action)\n        return seen, {}, *rest\n"


@pytest.fixture(autouse=True)
def _own_modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("longstride.studies.launch.write_report", lambda result: None)  # is slow
    monkeypatch.setattr("longstride.envs.probe._SECONDS", 0)  # as for a slow environment
    yield
    forget("mine", "pay", "simulation")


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
    ],
)
def test_captured_data_counts_even_where_the_first_steps_do_not_show_it(one, other):
    def factory(table):
        return lambda: Script([1] if table is not None else [])

    first = train(factory(one), out="run")
    again = train(factory(one.copy()), out="run")
    assert (again.runs_reused, again.warnings) == (1, first.warnings)
    with pytest.raises(longstride.InputError, match=r"the data in table of .* has changed"):
        train(factory(other), out="run")
    envs = [factory(one), factory(other), factory(one.copy())]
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
    assert "mine.py was edited after this process imported it" in old.warnings[-1]
    forget("mine")
    new = train("mine:Mine")
    assert (new.score, new.runs_reused) == (60, 0)
    assert not any("edited" in each for each in new.warnings)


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
    assert "other code or data (the file pay.txt)" in anyway.warnings[0]


def test_a_change_that_only_behaviour_shows_is_another_study(monkeypatch):
    write_mine("float(os.getenv('PAY'))", "import os")
    for pay, reused in [(1, 0), (2, 0), (1, 1)]:
        monkeypatch.setenv("PAY", str(pay))
        result = train("mine:Mine")
        assert (result.score, result.runs_reused) == (3 * pay, reused)


def test_another_release_of_a_package_is_named(monkeypatch):
    site = Path("site-packages").absolute()
    (site / "simulation-1.0.dist-info").mkdir(parents=True)
    (site / "simulation-1.0.dist-info/METADATA").write_text("Name: simulation\nVersion: 1.0")
    (site / "simulation.py").write_text("PAY = 1")
    monkeypatch.syspath_prepend(site)
    write_mine("simulation.PAY", "import simulation")
    for hashed in ("a", "b"):
        (site / "simulation-1.0.dist-info/RECORD").write_text(f"simulation.py,sha256={hashed},7")
        result = train("mine:Mine", out="run")
    assert result.runs_reused == 1
    assert "other code or data (the package simulation)" in result.warnings[0]


def test_what_cannot_be_compared_is_reused_and_said():
    write_mine("np.random.default_rng().random()", "import numpy as np")
    first, again = (train("mine:Mine", out="run") for _ in range(2))
    assert (again.runs_reused, again.warnings[1:]) == (1, first.warnings)
    assert "mine:Mine does not repeat itself under a seed" in again.warnings[0]

    def factory(lock):
        return lambda: Script([1] if lock else [])

    envs = [factory(threading.Lock()), factory(threading.Lock())]
    assert len(planned("compare", envs=envs, repeat=2).workload) == 2 * 2


def test_counters_and_global_generators_do_not_keep_a_study_from_resuming():
    top = "import random, numpy as np\nVISITS = np.zeros(1)"
    write_mine("random.random() + np.random.random()", top, "        VISITS[0] += 1\n")
    first, again = (train("mine:Mine", out="run") for _ in range(2))
    assert (again.runs_reused, again.warnings) == (1, first.warnings)


def test_a_simulator_that_runs_once_in_a_process_is_probed():
    evidence = planned("train", env=Simulator, settings={"n_envs": 1}).identity.evidence
    assert "what toys:Simulator does in 16 seeded steps" in evidence.firm
    assert not evidence.unknown


def test_what_a_fitness_function_calls_or_captures_is_named():
    def optimize(weight):
        calls = []

        def fitness(macro, seed):
            calls.append(macro)
            import pay

            return weight * pay.PAY

        return longstride.optimize(fitness, 2, budget=2, confirm=0, out="run", progress=False)

    Path("pay.py").write_text("PAY = 1")
    assert optimize(1).warnings == optimize(1).warnings
    assert "(weight of the fitness function)" in optimize(2).warnings[0]
    Path("pay.py").write_text("PAY = 20")
    assert "(pay.py)" in optimize(2).warnings[0]


def test_a_standard_library_behind_a_symlink_is_not_the_users(monkeypatch):
    Path("lib").symlink_to(Path(random.__file__).parent)
    monkeypatch.setattr(random, "__file__", str(Path("lib/random.py").absolute()))
    write_mine(1, "import random")
    with monkeypatch.context() as first_release:
        first_release.setattr(
            "longstride.fingerprint.is_users", lambda each: each is random or modules.is_users(each)
        )
        folder = train("mine:Mine").folder
    header = json.loads((folder / "study.json").read_text())
    assert "random.py" in header["identity"]["parts"]["training"]["env"]["source"]
    del header["study"]["as_first_release"], header["identity"]["evidence"]
    (folder / "study.json").write_text(json.dumps(header))

    assert "random.py" not in planned("train", env="mine:Mine").workload[0][0].env.source
    for _ in range(2):
        again = train("mine:Mine")
        assert (again.folder, again.runs_reused) == (folder, 1)
        assert "an earlier Longstride" in again.warnings[0]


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
