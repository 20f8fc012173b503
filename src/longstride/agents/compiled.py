"""Compile functions with Numba, once for all processes and later runs."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import filelock
import numba
import scipy.linalg.cython_blas  # noqa: F401  Kernels call this BLAS, so thread limits must see it.
from numba.extending import overload_method

from longstride.agents.log import Stopwatch

F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums would make the bits depend on what was inlined where, and hide NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Compile a function on its first call, or load it from Numba's cache.

    That cache is beside the source or, where that is read-only, in the user's cache folder.
    """
    # Numba sees a change only in a function's own file, and not in those of the ones that it calls.
    function.__qualname__ += f"_{_digest_of_kernels()}"
    try:
        kernel: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written to.
        return cast(F, numba.njit(**_OPTIONS)(function))
    compile_, lock = kernel.compile, Path(kernel.stats.cache_path, "kernels.lock")

    def compile_in_turn(signature: Any) -> Any:
        """Of workers that start together, one compiles, and the others then find it cached."""
        started = Stopwatch.now()
        with filelock.FileLock(lock, is_singleton=True):
            entry_point = compile_(signature)
        Stopwatch.compiling += Stopwatch.now() - started
        return entry_point

    kernel.compile = compile_in_turn
    return kernel


def compiled_update(function: F) -> F:
    """Compile a function whose first argument is a `Network`. For torch's, it runs as Python."""
    kernel = compiled(function)

    @functools.wraps(function)
    def update(network: Any, *arguments: Any) -> Any:
        return (kernel if isinstance(network, tuple) else function)(network, *arguments)

    return cast(F, update)


def compile_methods(kind: type, *methods: Callable[..., Any]) -> None:
    """Let compiled code call these methods of a NamedTuple."""
    for method in methods:
        _compile_method(kind, method)


def _compile_method(kind: type, method: Callable[..., Any]) -> None:
    @overload_method(numba.types.BaseNamedTuple, method.__name__)
    @functools.wraps(method)
    def choose(self: Any, *arguments: Any) -> Any:
        return method if self.instance_class is kind else None


@functools.cache
def _digest_of_kernels() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(s for s in sources if b"@compiled" in s)).hexdigest()[:10]
