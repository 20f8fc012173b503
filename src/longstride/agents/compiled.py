"""Decorators that compile functions with Numba. A compiled function is called a kernel."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import scipy.linalg.cython_blas  # noqa: F401  Kernels call this BLAS, so thread limits must see it.
from numba.extending import is_jitted, models, overload_method, register_model, typeof_impl

from longstride.agents.kernel_cache import cache_on_disk

F = TypeVar("F", bound=Callable[..., Any])

# Only fused multiply-adds are allowed. Full fast-math would reorder sums, which makes results
# depend on what was inlined where, and it would hide NaN.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Make Numba compile a function on its first call, or load it from the disk cache."""
    kernel = numba.njit(**_OPTIONS)(function)
    if is_jitted(kernel):  # With NUMBA_DISABLE_JIT=1, njit returns the plain function.
        cache_on_disk(kernel)
    return cast(F, kernel)


def compiled_update(function: F) -> F:
    """Decorate a function whose first argument is a `Network`, so that it runs on both engines.

    A call with the compiled engine's network, which is a named tuple, runs as compiled code. A call
    with a torch network runs the same function as plain Python.
    """
    kernel = compiled(function)

    @functools.wraps(function)
    def update(network: Any, *arguments: Any) -> Any:
        return (kernel if isinstance(network, tuple) else function)(network, *arguments)

    return cast(F, update)


class _TupleWithMethods(numba.types.NamedTuple):
    """The Numba type of those of our named tuples whose methods compiled code can call.

    If the methods were added to Numba's own type for named tuples, each would hide any field of the
    same name in a user's named tuple.
    """


register_model(_TupleWithMethods)(models.TupleModel)


def compile_methods(tuple_class: type, *methods: Callable[..., Any]) -> None:
    """Let compiled code call these methods on instances of `tuple_class`, a NamedTuple."""

    @typeof_impl.register(tuple_class)
    def type_of(value: tuple[Any, ...], context: Any) -> _TupleWithMethods:
        return _TupleWithMethods([typeof_impl(field, context) for field in value], tuple_class)

    for method in methods:
        _compile_method(tuple_class, method)


def _compile_method(tuple_class: type, method: Callable[..., Any]) -> None:
    @overload_method(_TupleWithMethods, method.__name__)
    @functools.wraps(method)
    def choose(self: Any, *arguments: Any) -> Any:
        return method if self.instance_class is tuple_class else None
