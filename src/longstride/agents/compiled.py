"""Compile functions with Numba. Such a function is called a kernel."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import scipy.linalg.cython_blas  # noqa: F401  Kernels call this BLAS, so thread limits must see it.
from numba.extending import is_jitted, models, overload_method, register_model, typeof_impl

from longstride.agents.kernel_cache import cache_on_disk

F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums would make the bits depend on what was inlined where, and hide NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Compile a function on its first call, or load what an earlier run has compiled."""
    kernel = numba.njit(**_OPTIONS)(function)
    if is_jitted(kernel):  # With NUMBA_DISABLE_JIT=1, it is the function itself.
        cache_on_disk(kernel)
    return cast(F, kernel)


def compiled_update(function: F) -> F:
    """Compile a function whose first argument is a `Network`. For torch's, it runs as Python."""
    kernel = compiled(function)

    @functools.wraps(function)
    def update(network: Any, *arguments: Any) -> Any:
        return (kernel if isinstance(network, tuple) else function)(network, *arguments)

    return cast(F, update)


class _TupleWithMethods(numba.types.NamedTuple):
    """Numba's type for our named tuples that have methods.

    On Numba's own type, a method would hide the field of that name in every user's named tuple.
    """


register_model(_TupleWithMethods)(models.TupleModel)


def compile_methods(kind: type, *methods: Callable[..., Any]) -> None:
    """Let compiled code call these methods of a NamedTuple."""

    @typeof_impl.register(kind)
    def type_of(value: tuple[Any, ...], context: Any) -> _TupleWithMethods:
        return _TupleWithMethods([typeof_impl(field, context) for field in value], kind)

    for method in methods:
        _compile_method(kind, method)


def _compile_method(kind: type, method: Callable[..., Any]) -> None:
    @overload_method(_TupleWithMethods, method.__name__)
    @functools.wraps(method)
    def choose(self: Any, *arguments: Any) -> Any:
        return method if self.instance_class is kind else None
