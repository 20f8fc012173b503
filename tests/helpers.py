import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from longstride.envs.catalog import resolve
from longstride.learners.log import TrainingLog
from longstride.runs.job import Workspace
from longstride.runs.trial import Trial
from longstride.studies.explorers import training_explorer
from longstride.studies.plan import TrainingStudy
from longstride.studies.recipes import recipe_for

COMMAND = [sys.executable, "-m", "longstride"]


def recipe(env, learner="a2c", steps=1000, env_args=None, **settings):
    study = TrainingStudy(steps=steps, env_args=env_args or {})
    return recipe_for(resolve(env, env_args), learner, study, settings)


def run_trial(env, learner="a2c", steps=1000, macros=(), seed=0, explore=None, **more):
    made = recipe(env, learner, steps, **more)
    return Trial(made, macros, seed, training_explorer(made, explore)).run(Workspace()).result


def new_log(training, budget=10**9):
    return TrainingLog(budget, "env", training.settings.n_envs, training.env.layout.n_actions)


def command(line, status=0):
    arguments = line.split() if isinstance(line, str) else line
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=280)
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
