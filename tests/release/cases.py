"""The studies that are pinned, and how to run them. Only the public interface is used."""

import contextlib
import csv
import importlib
import io
import json
import logging
import runpy
import sys
from pathlib import Path
from unittest import mock

import longstride

HERE = Path(__file__).parent
PROJECT = HERE / "project"
EXPECTED = HERE / "expected"

_SEA = "deep-sea --env-arg size=4 --learner q --steps 600 --set n_envs=4"
_SEARCH = f"search {_SEA} --max-length 3"
_GENETIC = "--strategy genetic --set genetic.retained=2 --set genetic.appended=1"
_GENETIC += " --set genetic.altered=1"
_OWN = "compare corridor:Corridor --env-arg length=4 --learner q --steps 600 --set n_envs=2"
_TINY = "--set net_arch=[4] --set n_envs=2"
_BEHAVIOR = f"behavior {_SEA} --epochs 2 --episodes 4 --explore monolithic --explore switching"

# Each stored run folder: the command that made it, and one that extends it.
STORED = {
    "search": (f"{_SEARCH} --budget 5 --confirm 2", f"{_SEARCH} --budget 9 --confirm 3"),
    "genetic": (
        f"{_SEARCH} {_GENETIC} --budget 4 --confirm 1",
        f"{_SEARCH} {_GENETIC} --budget 6 --confirm 1",
    ),
    "optimize": ("optimize 5 2", "optimize 9 3"),
    "train": (f"train maze --macro macro.json --steps 1000 {_TINY}", None),
    "compare": ("run compare.toml", "run compare.toml seeds=2"),
    "behavior": (_BEHAVIOR, f"{_BEHAVIOR} --explore informed"),
    "traces": ("behavior --traces log.csv", None),
    "stages": ("run stages.toml", "run stages.toml seeds=2"),
    "module": (f"{_OWN} --macro RIGHT,RIGHT --seeds 2", f"{_OWN} --macro RIGHT,RIGHT --seeds 3"),
    "gymnasium": (f"train CartPole-v1 --learner ppo --macro 0,1 --steps 256 {_TINY}", None),
}
UNFINISHED = f"{_SEARCH} --seed 1 --budget 6 --confirm 1"

_TRAIN = "train deep-sea --env-arg size=4 --macro 1,1 --steps 600"
CHECKPOINTED = {
    "q": f"{_TRAIN} --learner q --set n_envs=2",
    "a2c": f"{_TRAIN} {_TINY} --set lr_schedule=linear",
    "rmsprop": f"{_TRAIN} {_TINY} --set optimizer=rmsprop",
    "dqn": f"{_TRAIN} {_TINY} --learner dqn --set learning_starts=20",
}

_ONCE = "--steps 64 --seeds 1 --set n_envs=2"
_LEARNERS = ["a2c", "ppo", "dqn", "q", "curiosity", "sb3:A2C", "sb3:PPO", "sb3:DQN"]
_EXPLORERS = [
    *("greedy", "monolithic", "switching", "episodic", "ez-greedy", "informed", "adaptive"),
    *("macro:1,1", "switching:rate=0.05,duration=[2,3]", "switching:trigger=counter,start=explore"),
]
_ALL = " ".join(f"--learner {name}" for name in _LEARNERS)
_ALL += " --set sb3:PPO.n_steps=32"
_CHANGED = "--set gamma=0.9 --set learning_rate=0.01 --set discount=step --set step_unit=decision"

# Studies that are run from nothing, for their keys and seeds.
FRESH = {
    "learners": f"compare deep-sea {_ALL} --macro 1,1+0,1 {_ONCE}",
    "explorers": f"compare {_SEA} --seeds 1 " + " ".join(f"--explore {x}" for x in _EXPLORERS),
    "settings": f"compare maze --learner ppo --learner dqn --learner q {_ONCE} {_CHANGED} "
    "--set ppo.clip_range=0.1 --set double_q=true --episodes 0 --seed 7",
    "search": f"{_SEARCH} --budget 2 --confirm 2 --seed 3 --start-from 1,1,1",
    "behavior": f"{_BEHAVIOR} --macro 1,1 --seed 3",
}


def command(line):
    """What a command prints with --json. It runs in this process, which saves its start-up."""
    logger, printed = logging.getLogger("longstride"), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["longstride", *line.split(), "--json"]),
        mock.patch.multiple(logger, handlers=[], propagate=True),
        contextlib.redirect_stdout(printed),
    ):
        try:
            runpy.run_module("longstride", run_name="__main__")
        except SystemExit as exit:
            if exit.code == 130:
                raise KeyboardInterrupt from None
            assert not exit.code, line
    return json.loads(printed.getvalue())


def perform(line):
    """Also takes `optimize BUDGET CONFIRM`, and `run FILE seeds=N`, which edits the file first."""
    match line.split():
        case ["optimize", budget, confirm]:
            fitness = importlib.import_module("corridor").fitness
            sizes = {"budget": int(budget), "confirm": int(confirm), "max_length": 4}
            return plain(longstride.optimize(fitness, 3, out="runs/optimize", **sizes))
        case ["run", file, seeds]:
            Path(file).write_text(Path(file).read_text().replace("seeds = 1", seeds))
            line = f"run {file}"
    return command(f"{line} --workers 1")


def plain(result):
    return json.loads(json.dumps(result.to_json()))


def rows(folder):
    tables = sorted(Path(folder).rglob("results.csv"))
    return [row for path in tables for row in csv.DictReader(path.read_text().splitlines())]


def trials(folder):
    """A line for each trial. Only a table's scores are the same on every CPU."""
    labels = ["trial", "seed", "role", "env", "learner", "variant", "macro", "explore"]
    return [
        " | ".join(row.get(name, "") for name in labels + ["score"] * (row.get("learner") == "q"))
        for row in rows(folder)
    ]
