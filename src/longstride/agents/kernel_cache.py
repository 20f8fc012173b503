"""Cache compiled functions (kernels) on disk, so that a bad cache costs time but never a run.

Numba chooses the folder: `NUMBA_CACHE_DIR`, or beside the source, or the user's cache folder. It
names a function's files after the function, and trusts whatever they hold. So we add two things:

- The files' name gets a digest of everything that the machine code depends on. No file can then be
  stale, and processes that write one file at the same time write the same code, so they need no
  lock.
- The files get a checksum. Files that fail the checksum are deleted before Numba reads them.
"""

import contextlib
import functools
import inspect
import sys
import zlib
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

from longstride.agents.log import Stopwatch
from longstride.staleness import KERNEL_SUFFIXES, digest
from longstride.version import __version__

_TAG = "_longstride_"  # the part of a file's name that tells our files from others in the folder
_PLATFORM = (sys.version, numba.__version__, llvmlite.binding.get_host_cpu_name())


def cache_on_disk(kernel: Any) -> None:
    """Make a kernel load each signature from the cache, or else compile it and save it there."""
    function, compile_ = kernel.py_func, kernel.compile
    sources = _digest_of_sources(Path(inspect.getfile(function)).parent)

    def load_or_compile(signature: Any) -> Any:
        if signature in kernel.signatures:
            return compile_(signature)
        started = Stopwatch.now()
        key = digest([function.__module__, str(signature), _PLATFORM])
        name = function.__qualname__ = f"{function.__name__}{_TAG}{sources}_{key[:12]}"
        # The disk may be full or read-only. Numba raises RuntimeError if it finds no folder.
        with contextlib.suppress(OSError, RuntimeError):
            folder = Path(str(numba.njit(cache=True)(function).stats.cache_path))
            _delete_if_damaged(folder, name)
            if not _files_of(folder, name):
                _announce_compiling()
            kernel.enable_caching()  # This makes Numba read the function's new name.
            compile_(signature)
            if kernel.stats.cache_misses[signature]:
                _checksum_file(folder, name).write_bytes(_checksum(_files_of(folder, name)))
                _delete_outdated(folder, sources)
        # The kernel is still uncompiled here only if the cache was unusable. If Numba then fails to
        # save it, the machine code stays in memory, so the last call below succeeds.
        if signature not in kernel.signatures:
            _announce_compiling()
        with contextlib.suppress(OSError):
            compile_(signature)
        Stopwatch.compiling += Stopwatch.now() - started
        return compile_(signature)

    kernel.compile = load_or_compile


def _announce_compiling() -> None:
    if Stopwatch.on_compile:
        Stopwatch.on_compile()


@functools.cache
def _digest_of_sources(folder: Path) -> str:
    """Return a digest of the package's version and of every Python file in the folder.

    Kernels take constants and other kernels from those files, but Numba by itself notices a change
    only in a kernel's own file.
    """
    sources = [digest(path.read_bytes()) for path in sorted(folder.glob("[!.]*.py"))]
    return digest([__version__, sources])[:10]


def _files_of(folder: Path, name: str) -> list[Path]:
    """Return the index and the machine code that Numba has saved under this name."""
    named = (path for path in folder.iterdir() if name in path.name)
    return sorted(path for path in named if path.suffix in (".nbi", ".nbc"))


def _checksum_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.nbsum"


def _checksum(files: list[Path]) -> bytes:
    return str([zlib.crc32(path.read_bytes()) for path in files]).encode()


def _delete_if_damaged(folder: Path, name: str) -> None:
    """Delete a kernel's cached files, unless their stored checksum exists and matches."""
    files = _files_of(folder, name)
    with contextlib.suppress(OSError):
        if _checksum_file(folder, name).read_bytes() == _checksum(files):
            return
    for path in files:
        path.unlink(missing_ok=True)


def _delete_outdated(folder: Path, sources: str) -> None:
    """Delete the cached kernels of other versions of our source, which upgrades leave behind."""
    for path in folder.iterdir():
        if _TAG in path.name and sources not in path.name and path.suffix in KERNEL_SUFFIXES:
            path.unlink(missing_ok=True)
