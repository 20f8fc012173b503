"""A trial as a Dask worker runs it."""

import contextlib
import math
import multiprocessing
import time

from longstride.trials.pools import POLL_SECONDS
from longstride.trials.spec import Outcome
from longstride.trials.supervisor import Supervisor
from longstride.trials.worker import Report, Worker, attempt_pickled

_REPORT_SECONDS = 5


def attempt_on_dask(
    payload: bytes, key: str, topic: str, limit: float | None
) -> tuple[str, Outcome]:
    """The worker's address, and the outcome. Progress goes to the scheduler's `topic`."""
    from distributed import get_worker

    worker, reported = get_worker(), -math.inf

    def report(share: float) -> None:
        nonlocal reported
        if time.monotonic() >= reported + _REPORT_SECONDS:
            reported = time.monotonic()
            worker.log_event(topic, (key, share))

    if limit is None:
        return worker.address, attempt_pickled(payload, report)
    return worker.address, _attempt_apart(payload, report, limit)


def _attempt_apart(payload: bytes, report: Report, limit: float) -> Outcome:
    """In a process of its own, since a thread can't be stopped."""
    # A nanny makes its worker a daemon, which may have no children lest they be left behind.
    # The supervisor sees to that.
    multiprocessing.current_process().daemon = False
    with contextlib.closing(Supervisor()) as supervisor:
        worker = Worker(supervisor, 0, limit)
        worker.begin(payload, (), report)
        while (outcome := worker.outcome()) is None:
            assert worker.connection is not None
            worker.connection.poll(POLL_SECONDS)
        worker.stop()
    return outcome
