"""Make torch's OpenMP threads sleep, instead of spinning, while they wait for each other.

By default a waiting thread spins for milliseconds. On a busy machine it then keeps the thread that
it waits for off its core, and a run takes over ten times the CPU time. Setting `OMP_WAIT_POLICY` is
no help, since OpenMP reads it only once, and a user's script has often imported torch before
Longstride.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController


@contextlib.contextmanager
def without_spinning() -> Iterator[None]:
    """Make the idle threads of every loaded OpenMP library sleep, for the duration of the block."""
    with contextlib.ExitStack() as stack:
        for info in ThreadpoolController().select(user_api="openmp").info():
            library = ctypes.CDLL(info["filepath"])
            if hasattr(library, "kmp_set_blocktime"):  # LLVM's and Intel's have a setting for it.
                stack.callback(library.kmp_set_blocktime, library.kmp_get_blocktime())
                library.kmp_set_blocktime(0)
            elif hasattr(library, "GOMP_parallel"):
                stack.enter_context(_spare_threads(library))
        yield


@contextlib.contextmanager
def _spare_threads(library: ctypes.CDLL) -> Iterator[None]:
    """Start more GNU OpenMP threads than there are CPUs, which makes all of them stop spinning.

    GNU's manual describes this under GOMP_SPINCOUNT. The spare threads sleep, and end with the
    block.
    """
    do_nothing, count = library.omp_get_thread_num, (os.cpu_count() or 1) + 1
    with ThreadPoolExecutor(1) as owner:
        owner.submit(library.GOMP_parallel, do_nothing, None, count, 0).result()
        yield
