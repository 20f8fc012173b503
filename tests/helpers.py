import contextlib
import dataclasses
import io
import json
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil
import pytest

from longstride.agents.settings import NetworkSettings
from longstride.cli.main import main
from longstride.dispatch import plan_of
from longstride.envs.catalog import resolve
from longstride.exploration.settings import parse_explorer
from longstride.learners import with_variant
from longstride.runtime.episodes import TRACES, EpisodesSpec
from longstride.runtime.training import RunSpec, new_trainer
from longstride.runtime.trial import Workspace
from longstride.search.strategy import proposals, winner_of
from longstride.stats.traces import load_traces
from longstride.studies.configs import plain_config, variant_for
from longstride.studies.settings import COMMANDS, EnvironmentStudy, checked
from longstride.variant import Variant, as_table

COMMAND = [sys.executable, "-m", "longstride"]
RAW = {"normalize": False, "normalize_reward": False}  # for tests that work out exact numbers

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))  # the newest version


def config_of(env, learner="a2c", steps=1000, env_args=None, **settings):
    study = EnvironmentStudy(steps=steps, env_args=env_args or {})
    return plain_config(study, resolve(env, env_args), learner, settings)


def varied(config, **table):
    return with_variant(config, variant_for(config, as_table(table)))


def build(config, macros=(), seed=0, explorer=None):
    """The context of an untrained trainer."""
    variant = dataclasses.replace(config.variant, macros=macros, explorer=explorer)
    return new_trainer(dataclasses.replace(config, variant=variant, seed=seed), Workspace("cpu"))


def use_torch(monkeypatch):
    """Send MLPs to the torch engine too."""
    monkeypatch.setattr(NetworkSettings, "needs_torch", lambda *_: True)


def gradient_of(network):
    """By torch's names, from either engine."""
    if isinstance(network, tuple):
        return dict(network.views(network.gradient))
    return {name: each.grad.numpy() for name, each in network.module.named_parameters()}


def with_noise(network, scale):
    rng, arrays = np.random.default_rng(0), network.arrays()
    noise = {name: rng.normal(0, scale, each.shape) for name, each in arrays.items()}
    network.load({name: np.float32(each + noise[name]) for name, each in arrays.items()})


def run_trial(env, learner="a2c", steps=1000, macros=(), seed=0, explore=None, repeat=1, **more):
    config = varied(
        config_of(env, learner, steps, **more), macro=macros, explore=explore, repeat=repeat
    )
    spec = RunSpec(dataclasses.replace(config, seed=seed))
    return dataclasses.asdict(spec.run(Workspace()).measures)


def planned(command, **values):
    return plan_of(*checked(COMMANDS[command], values, "key"))


def config_in_box(env, learner="ppo", steps=1000, **settings):
    """As `train` has it, which needs no codebook."""
    return planned("train", env=env, learner=learner, steps=steps, settings=settings).configs[0]


def saved_agents_returns(env, policy, statistics=None, explore="greedy"):
    """Of 40 episodes, as `behavior` plays them, but in this process."""
    plan = planned("behavior", envs=env, policy=policy, vec_normalize=statistics)
    [(config, _)] = plan.evaluation
    variant = Variant(explorer=parse_explorer(explore, ()))
    files = Path(f"{policy}.zip").read_bytes(), statistics and Path(statistics).read_bytes()
    spec = EpisodesSpec(dataclasses.replace(config, variant=variant), None, 40, *files)
    return load_traces(spec.run(Workspace()).files[TRACES]).rewards.reshape(40, -1).sum(axis=1)


def search(strategy, space, budget, evaluate):
    for macros in proposals(strategy, space, budget):
        strategy.tell(macros, evaluate(macros))
    return winner_of(strategy, space)


def new_log(config, budget=10**9):
    return dataclasses.replace(config, steps=budget).new_log()


def in_new_process(arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=280)


def by_calling_main(arguments):
    out, errors = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["longstride", *arguments]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(errors),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(
        arguments, ended.value.code, out.getvalue(), errors.getvalue()
    )


run_command = in_new_process  # The fixture `in_this_process` replaces it.


def command(line, status=0):
    done = run_command(line.split() if isinstance(line, str) else line)
    assert done.returncode == status, done.stderr
    return done


def command_json(line):
    return json.loads(command(f"{line} --json").stdout)


def start(line, **options):
    return subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stored_trials(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("trials/*.json")}


def contents(folder="."):
    paths = Path(folder).rglob("*")
    return {p: p.is_file() and p.read_bytes() for p in paths if "__pycache__" not in p.parts}
