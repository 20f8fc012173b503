import contextlib
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from distributed import Client
from helpers import start, wait_until

import longstride
from longstride.runtime.cluster import _claim_slot, attempt_on_dask
from longstride.runtime.trial import Outcome, Workspace
from longstride.runtime.worker import pickled

MINE = """
import os, psutil, traceback
from toys import Noisy


class Fused(Noisy):
    pay = 3

    def step(self, action):
        is_trial = "attempt" in (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        if is_trial and os.path.exists(self.die_once):
            worker = psutil.Process().parent().parent()  # Dask's, above the supervisor
            os.unlink(self.die_once)
            worker.kill()
        observation, reward, *rest = super().step(action)
        return observation, self.pay * reward, *rest


def learner(make_env, steps, seed):
    env = make_env()
    env.reset(seed=seed)
    while True:
        if any(env.step(1)[2:4]):
            env.reset()
        yield lambda observation: 1
"""


@pytest.fixture
def client(tmp_path):
    """A real scheduler and two worker processes, whose folder is not the study's."""
    home = tmp_path / "elsewhere"
    home.mkdir()
    dask = [Path(sys.executable).with_name("dask")]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    variables = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(home)}
    local += ["--scheduler-file", str(home / "scheduler.json")]
    lines = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    with contextlib.ExitStack() as stack:
        processes = []
        for line in lines:
            process = subprocess.Popen(
                [*dask, *line, *local], cwd=home, env=variables, stderr=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        connected = stack.enter_context(Client(scheduler_file=home / "scheduler.json", timeout=60))
        connected.wait_for_workers(2, timeout=60)
        connected.processes = processes
        yield connected


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed_mid_trial(client, tmp_path):
    Path("only_here.py").write_text(MINE)
    fuse = tmp_path / "fuse"
    options = {"steps": 2000, "budget": 6, "confirm": 2, "env_args": {"die_once": str(fuse)}}
    local = longstride.find_macro("only_here:Fused", out="local", **options)
    fuse.touch()
    address = client.scheduler.address
    assert longstride.find_macro("only_here:Fused", out="far", cluster=address, **options) == local
    assert not fuse.exists()
    assert len(client.nthreads()) == 1

    own = {"env": "CartPole-v1", "learner": "only_here:learner"}
    sac = {"env": "Pendulum-v1", "learner": "sac", "settings": {"learning_starts": 100}}
    for study in (own, sac):
        here, there = (
            longstride.train(**study, steps=200, out=f"{study['env']} {bool(c)}", cluster=c)
            for c in (None, client)
        )
        assert (there.deployed_return, there.env_steps) == (here.deployed_return, 200)
        assert there.score == here.score

    client.run(lambda: setattr(sys.modules["longstride.version"], "__version__", "0.0.1"))
    with pytest.raises(longstride.InputError, match=r"has Longstride 0\.0\.1"):
        longstride.train("maze", cluster=client, out="refused")
    assert not Path("refused").exists()


def test_a_cluster_survives_a_hang_and_says_what_it_has_lost(client):
    def hang(macro, seed):
        threading.Event().wait()

    with pytest.raises(longstride.StudyError, match=r"time limit of 0\.2 s"):
        longstride.optimize(hang, 2, budget=1, cluster=client, trial_time=0.2)

    scheduler, *workers = client.processes
    line = f"train maze --learner q --steps 1000M --out run --cluster {client.scheduler.address}"
    with start(line) as study:
        try:
            wait_until(lambda: any(client.processing().values()))
            for worker in workers:
                worker.kill()
            assert any("lost all its workers" in said for said in study.stderr)
            client.close()
            scheduler.kill()
            said = [each for each in study.stderr if not each.startswith("train maze q: ")]
            assert study.wait(60) == 1
        finally:
            study.kill()
    assert [each[:51] for each in said] == ["Error: The connection to the Dask scheduler is lost"]


def test_an_unreachable_scheduler_is_refused():
    with socket.socket() as ours:  # bound, so that nothing else listens there
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(longstride.InputError, match="Can't reach a Dask scheduler"):
            longstride.find_macro("maze", cluster=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert not list(Path().iterdir())


def test_a_trial_that_kills_its_process_costs_only_its_own_score(client, tmp_path):
    calls = tmp_path / "calls"

    def fitness(macro, seed):
        with calls.open("a") as file:
            print(macro, seed, file=file)
        return os._exit(1) if calls.read_text().splitlines()[0] == f"{macro} {seed}" else 1

    found = longstride.optimize(fitness, 9, strategy="random", budget=4, confirm=0, cluster=client)
    assert len(made := calls.read_text().splitlines()) == len(set(made)) == 4
    assert "1 of 4 runs failed" in found.warnings[0]
    assert len(client.nthreads()) == 2


def test_each_dask_worker_of_a_machine_gives_its_trials_another_slot(client):
    class Probe:
        def run(self, workspace):
            return Outcome(error=f"slot {workspace.slot}")

    arguments = pickled((Probe(), Workspace())), "key", "topic", None
    tasks = [
        client.submit(attempt_on_dask, *arguments, workers=[each], pure=False)
        for each in client.nthreads()
    ]
    assert sorted(outcome.error for outcome in client.gather(tasks)) == ["slot 0", "slot 1"]


def test_a_machines_threads_get_slots_of_their_own_unless_their_gpus_differ(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    claims = [_claim_slot(tmp_path) for _ in range(3)]
    assert [slot for slot, _ in claims] == [0, 1, 2]
    claims[1][1].release()
    assert _claim_slot(tmp_path)[0] == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert _claim_slot(tmp_path)[0] == 0
