"""Store small run folders, as the code of a released commit writes them:

    mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/src python tests/release/make_fixtures.py COMMIT

The folders stand for those that users already have. If a test of them fails, mend the code.
"""

import contextlib
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import longstride

HERE = Path(__file__).parent.absolute()
REBUILT = shutil.ignore_patterns("report.html", "figures", "gains.*", "*.csv", "*.gif", ".lock")

_SEA = "deep-sea --env-arg size=4 --learner q --steps 600 --set n_envs=4"
_TINY = "--set net_arch=[4] --set n_envs=2"
_OWN = "corridor:Corridor --learner q --steps 600 --set n_envs=2"
COMMANDS = {
    "search": f"search {_SEA} --max-length 3 --budget 3 --confirm 3",
    "train": f"train maze --macro MOVE_FORWARD,TURN_LEFT --steps 1000 {_TINY}",
    "compare": f"compare {_OWN} --macro RIGHT,RIGHT,RIGHT,RIGHT --seeds 2",
    "behavior": f"behavior {_SEA} --epochs 1 --episodes 4",
    "stages": "run stages.toml",
}
# The first release, 4080309, had none of these.
LATER_COMMANDS = {
    "tune": f"tune {_OWN} --budget 5 --confirm 3",
    "tune-box": "tune MountainCarContinuous-v0 --env-arg max_episode_steps=20 --steps 200 "
    f"--budget 3 --confirm 1 {_TINY}",
    "train-box": "train Pendulum-v1 --learner sb3:SAC --repeat 2 --steps 220 --set normalize=true "
    "--set policy_kwargs.net_arch=[4] --set batch_size=8",
    "train-dqn": f"train CartPole-v1 --learner dqn --steps 300 {_TINY} --set learning_starts=20 "
    "--set normalize=true --explore ez-greedy",
    "verdict": "verdict scores.csv --baseline plain",
}
# Every folder adds seconds to the tests, so later releases keep only those with distinct agents.
KEPT = {"5d50bad": ["train", "train-box", "train-dqn", "tune", "tune-box"]}


def command(line):
    arguments = [sys.executable, "-m", "longstride", *line.split(), "--json"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else None


def make(commit):
    commands = COMMANDS | ({} if commit == "4080309" else LATER_COMMANDS)
    for name, line in commands.items():
        assert command(f"{line} --out {name}"), line
    fitness = importlib.import_module("corridor").fitness
    longstride.optimize(fitness, 3, out="optimize", budget=3, confirm=2, max_length=4)
    for name in KEPT.get(commit, [*commands, "optimize"]):
        expected = {"result": longstride.load(name).to_json(), "film": command(f"play {name}")}
        shutil.copytree(name, HERE / commit / name, ignore=REBUILT)
        (HERE / commit / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(HERE / "project", scratch, dirs_exist_ok=True)
        sys.path.insert(0, scratch)
        make(sys.argv[1])
