"""Make `project/runs/` and `expected/`. This must be run with the code of commit 4080309:

    git worktree add ../release 4080309
    PYTHONPATH=../release/src:tests python tests/release/make_fixtures.py

What it stores stands for folders that users already have. If a test of them fails, mend the code:
fixtures from any later commit would prove nothing.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from longstride.runs import folder as folders
from longstride.runs import trial as training
from release.cases import (
    CHECKPOINTED,
    EXPECTED,
    FRESH,
    PROJECT,
    STORED,
    UNFINISHED,
    perform,
    plain,
    trials,
)

import longstride

REBUILT = shutil.ignore_patterns("report.html", "figures", "*.csv", ".lock")
# Verdicts and intervals may be corrected, and the rest depends on the machine.
UNPINNED = {"verdict", "uncorrected_verdict", "low", "high", "intervals", "differences"}
UNPINNED |= {"p_value", "aggregate", "warnings", "steps_per_second", "folder"}


def pinned(value):
    if isinstance(value, dict):
        return {key: pinned(each) for key, each in value.items() if key not in UNPINNED}
    return [pinned(each) for each in value] if isinstance(value, list) else value


def keep(folder):
    """Store a run folder, with its paths made relative to the project."""
    shutil.copytree(folder, PROJECT / folder, ignore=REBUILT)
    for path in (PROJECT / folder).rglob("study.*"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", "../../"))
    return {"folder": str(folder), "loaded": pinned(plain(longstride.load(folder)))}


def outcome(line):
    result = perform(line)
    return {"result": pinned(result), "trials": trials(result["folder"])}


def interrupted(line, owner, name, is_time):
    """The folder of a command that is stopped after the call of `owner.name` that `is_time`."""
    original, before = getattr(owner, name), set(Path("runs").iterdir())

    def stop(*arguments):
        original(*arguments)
        if is_time(*arguments):
            raise KeyboardInterrupt

    with mock.patch.object(owner, name, stop), contextlib.suppress(KeyboardInterrupt):
        perform(line)
    [folder] = set(Path("runs").iterdir()) - before
    return folder


def write(name, expected):
    """One line for each trial, and for each field of a result."""

    def text(value, indent):
        inner = indent + " "
        if isinstance(value, dict) and len(indent) < 3:
            items = [f"{inner}{json.dumps(k)}: {text(v, inner)}" for k, v in value.items()]
            return "{\n" + ",\n".join(items) + f"\n{indent}}}"
        if isinstance(value, list) and len(json.dumps(value)) > 100:
            return "[\n" + ",\n".join(inner + json.dumps(v) for v in value) + f"\n{indent}]"
        return json.dumps(value)

    (EXPECTED / f"{name}.json").write_text(text(expected, "") + "\n")


def make():
    for name, (line, larger) in STORED.items():
        folder = Path(perform(line)["folder"])
        expected = keep(folder) | {"trials": trials(folder)}
        write(name, expected | ({"extended": outcome(larger)} if larger else {}))

    def has_three(folder, *_):
        return len(list(folder.path.glob("trials/*.json"))) == 3

    folder = interrupted(UNFINISHED, folders.RunFolder, "store", has_three)
    write("unfinished", keep(folder) | {"finished": outcome(UNFINISHED)})

    def is_late(path, learner, log, files):
        return log.progress >= 0.9

    for name, line in CHECKPOINTED.items():
        folder = interrupted(
            f"{line} --checkpoint-every 1e-9", training, "save_checkpoint", is_late
        )
        write(f"checkpoint-{name}", keep(folder) | {"trials": outcome(line)["trials"]})
        [weights] = folder.glob("trials/*.safetensors")
        shutil.copy(weights, EXPECTED / f"checkpoint-{name}.safetensors")

    write("fresh", {name: outcome(line)["trials"] for name, line in FRESH.items()})


if __name__ == "__main__":
    for old in (PROJECT / "runs", EXPECTED):
        shutil.rmtree(old, ignore_errors=True)
    EXPECTED.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(PROJECT, scratch, dirs_exist_ok=True)
        sys.path.insert(0, scratch)
        make()
