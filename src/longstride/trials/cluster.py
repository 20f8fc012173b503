"""Trials on a Dask cluster. Its workers need no shared disk, and no copy of the user's modules."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import cloudpickle

from longstride.errors import InputError, StudyError, require_extra
from longstride.evidence.modules import is_users
from longstride.trials.pools import Pool
from longstride.trials.spec import Outcome, Spec, Workspace, attempt
from longstride.version import __version__

_CONNECT_SECONDS = 4
_LEAST_QUEUE = 64  # an adaptive cluster grows with its queue

logger = logging.getLogger(__name__)


class Cluster(Pool):
    shares_disk = False

    def __init__(self, cluster: Any) -> None:
        """`cluster` is a scheduler's address, or a Dask client, which stays the caller's."""
        require_extra("cluster", "distributed")
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster
        if not hasattr(self._client, "get_executor"):
            raise InputError("Give the cluster as tcp://HOST:PORT, or as a Dask client.")
        self._executor = self._client.get_executor(pure=False)
        try:
            self._check_workers()
        except BaseException:
            self.close()
            raise

    def capacity(self) -> int:
        return self._capacity

    def submit(self, spec: Spec, workspace: Workspace) -> Future[Outcome]:
        self.poll()
        return self._executor.submit(_remote_attempt(), _pickled(attempt, spec, workspace))

    def poll(self) -> float:
        if self._client.status != "running":
            raise StudyError(
                "The connection to the Dask scheduler is lost. Finished trials are intact, and "
                "the same command goes on from them."
            )
        return 0.0

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        if self._owns_client:
            self._client.close(timeout=_CONNECT_SECONDS)

    def _check_workers(self) -> None:
        for worker, complaint in self._client.run(_remote_version_check()).items():
            if complaint:
                raise InputError(f"The Dask worker {worker} {complaint}")
        threads = self._client.nthreads()
        self._capacity = max(_LEAST_QUEUE, 2 * sum(threads.values()))
        if not threads:
            logger.warning("The cluster has no workers yet. Trials will wait for them.")
        elif max(threads.values()) > 1:
            logger.warning("A Dask worker runs one trial at a time. Start it with --nthreads 1.")


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Can't reach a Dask scheduler at {address}: {error}. Start one with "
            "`dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from error


def _pickled(*call: Any) -> bytes:
    """With the code of the user's modules inside, in place of their names."""
    already = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
    modules = [m for name, m in list(sys.modules.items()) if is_users(m) and m.__name__ == name]
    modules = [module for module in modules if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(call)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


# These two are nested so that they travel as code, and run also where Longstride is missing.


def _remote_version_check() -> Callable[[], str]:
    ours = __version__

    def complaint() -> str:
        try:
            from longstride.version import __version__ as theirs
        except ImportError:
            return f"has no Longstride. Install version {ours} there."
        return "" if theirs == ours else f"has Longstride {theirs}. Install version {ours} there."

    return complaint


def _remote_attempt() -> Callable[[bytes], Outcome]:
    complaint = _remote_version_check()

    def trial(payload: bytes) -> Outcome:
        if text := complaint():  # a worker may have joined since the first check
            raise RuntimeError(f"A Dask worker {text}")
        function, *arguments = cloudpickle.loads(payload)
        return function(*arguments)

    return trial
