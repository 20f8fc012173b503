"""Compiling never gets in the way. These tests use tiny kernels, which compile at once."""

import ast
import errno
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import pytest

from longstride.agents import kernel_cache, mlp
from longstride.staleness import files_read

KERNEL = """
import runpy
from longstride.agents.compiled import compiled

FACTOR = runpy.run_path("source/constants.py")["FACTOR"]

@compiled
def scaled(x):
    return FACTOR * x
"""
AGENTS = Path(mlp.__file__).parent


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """A function that returns the kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    Path("source").mkdir()
    Path("source/constants.py").write_text("FACTOR = 3")
    Path("source/kernel.py").write_text(KERNEL)

    def load():
        kernel_cache._digest_of_sources.cache_clear()
        return runpy.run_path(str(tmp_path / "source/kernel.py"), run_name=__name__)["scaled"]

    return load


def was_loaded(kernel):
    return bool(kernel.stats.cache_hits) and not any(kernel.stats.cache_misses.values())


def test_each_signature_is_loaded_again_and_the_cache_is_no_input_of_a_trial(new_kernel):
    first, second = new_kernel(), new_kernel()
    for kernel in (first, second):
        with files_read() as inputs:
            assert (kernel(2), kernel(0.5)) == (6, 1.5)
        assert not [name for name in inputs if "cache" in name]
    assert (was_loaded(first), was_loaded(second)) == (False, True)
    # No two signatures share an index, which processes without a lock would mix up.
    assert len(list(Path("cache").rglob("*.nbi"))) == 2


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "nbsum"])
@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-9], lambda old: old[:999] + bytes(64) + old[1063:]],
    ids=["emptied", "cut short", "partly zeroed"],
)
def test_a_damaged_file_is_compiled_again_once(new_kernel, suffix, damage):
    new_kernel()(2)
    [file] = Path("cache").rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    second, third = new_kernel(), new_kernel()
    assert (second(2), third(2)) == (6, 6)
    assert (was_loaded(second), was_loaded(third)) == (False, True)


def test_a_constant_of_another_file_is_never_stale_and_old_kernels_are_deleted(new_kernel):
    assert new_kernel()(2) == 6
    Path("source/constants.py").write_text("FACTOR = 5")
    assert new_kernel()(2) == 10
    assert len(list(Path("cache").rglob("*.nb*"))) == 3


def test_kernels_use_nothing_of_ours_from_outside_their_folder():
    """A change there would leave them stale, since the cache's digest covers only that folder."""
    for path in AGENTS.parent.rglob("*.py"):
        if "\n@compiled" not in (text := path.read_text("utf-8")):
            continue
        assert path.parent == AGENTS
        foreign, used = set(), set()
        for node in ast.parse(text).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("longstride"):
                if not node.module.startswith("longstride.agents"):
                    foreign |= {each.asname or each.name for each in node.names}
            elif isinstance(node, ast.Assign) or ast.unparse(node).startswith("@compiled"):
                used |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        assert not foreign & used, path


@pytest.mark.parametrize(
    ("call", "code"),
    [("fcntl.flock", errno.ENOLCK), ("os.replace", errno.ENOSPC), ("os.makedirs", errno.EROFS)],
)
def test_kernels_run_without_locks_on_a_full_disk_and_on_a_read_only_one(
    new_kernel, monkeypatch, call, code
):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    kernel = new_kernel()
    with monkeypatch.context() as patch:
        patch.setattr(call, refuse)
        assert (kernel(2), kernel(0.5)) == (6, 1.5)


class Thrust(NamedTuple):
    forward: float
    backward: int


def test_a_users_field_may_have_the_name_of_a_method_of_our_networks():
    assert numba.njit(lambda thrust: thrust.forward - thrust.backward)(Thrust(3.0, 1)) == 2


def test_kernels_run_as_python_when_numba_is_switched_off():
    code = "from longstride.agents.mlp import _tanh, np; _tanh(x := np.float32([0.5])); print(*x)"
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables)
    assert float(printed) == pytest.approx(0.462117, abs=1e-6)
