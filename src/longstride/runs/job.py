"""The unit of work: a pure function of its spec, which any worker can run."""

import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from longstride.fingerprint import digest

# Trials seed and configure global state, so a process runs one at a time.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Workspace:
    """Where and how a job runs. None of this is part of its spec."""

    device: str = "auto"
    slot: int = 0  # which worker of the machine this is
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    checkpoint: Path | None = None
    checkpoint_every: float = 120  # seconds
    tensorboard: Path | None = None
    report: Callable[[float], None] | None = None  # takes the share of the job that is done


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # by the ending of their name
    error: str | None = None


class Job:
    attempts: ClassVar[int] = 2

    def spec(self) -> dict[str, Any]:
        """Plain data that holds all that decides the result."""
        raise NotImplementedError

    def run(self, workspace: Workspace) -> Outcome:
        raise NotImplementedError

    @property
    def key(self) -> str:
        return digest(self.spec())

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the files of earlier jobs that this one reads."""
        return ()


def attempt(job: Job, workspace: Workspace) -> Outcome:
    """Run a job. What it raises comes back as text, since not every exception can be pickled."""
    with _ONE_AT_A_TIME:
        try:
            return job.run(workspace)
        except (Exception, SystemExit):
            return Outcome(error=traceback.format_exc())
