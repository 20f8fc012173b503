"""Make OpenMP's threads, which are torch's, sleep while they wait for each other.

By default they spin for milliseconds. On a busy machine they then keep the thread that they wait
for off its core, and a run takes over ten times the CPU time. `OMP_WAIT_POLICY` is no help, since
it is read only once, and a user's script has often imported torch before Longstride.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController


@contextlib.contextmanager
def without_spinning() -> Iterator[None]:
    """In this block, the idle threads of each OpenMP library that is loaded go to sleep."""
    with contextlib.ExitStack() as stack:
        for found in ThreadpoolController().select(user_api="openmp").info():
            library = ctypes.CDLL(found["filepath"])
            if hasattr(library, "kmp_set_blocktime"):  # LLVM's and Intel's have a setting for it.
                stack.callback(library.kmp_set_blocktime, library.kmp_get_blocktime())
                library.kmp_set_blocktime(0)
            elif hasattr(library, "GOMP_parallel"):
                stack.enter_context(_spare_threads(library))
        yield


@contextlib.contextmanager
def _spare_threads(library: ctypes.CDLL) -> Iterator[None]:
    """Give GNU's OpenMP more threads than there are CPUs, because then it hardly spins.

    Its manual says so under GOMP_SPINCOUNT. The spare threads sleep, and they end with the thread
    that started them.
    """
    do_nothing, count = library.omp_get_thread_num, (os.cpu_count() or 1) + 1
    with ThreadPoolExecutor(1) as owner:
        owner.submit(library.GOMP_parallel, do_nothing, None, count, 0).result()
        yield
