"""What a trial is: its spec, the workspace that it runs in, and its outcome.

A spec holds everything that decides a trial's outcome. So any worker can run the trial, and a study
that asks for the same spec again can reuse the stored outcome.
"""

import functools
import math
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from longstride.agents.log import Stopwatch
from longstride.macros.parsing import Macro
from longstride.runtime.record import Labels, Measures
from longstride.staleness import Inputs, digest, files_read

# Trials seed and configure global state, so a process runs one at a time.
_ONE_AT_A_TIME = threading.RLock()


class Status(NamedTuple):
    """A running trial's report of its progress. The step counts are 0 unless it is training."""

    share: float = 0.0  # the fraction of the trial that is done
    steps: int = 0  # the run's steps so far, including those of the trials that it continues
    total_steps: int = 0
    recent_return: float | None = None  # the mean of the last training episodes
    steps_per_second: float = 0.0
    is_compiling: bool = False  # whether Numba is compiling the learner


Report = Callable[[Status], None]


def _ignore_status(status: Status) -> None:
    return None


@dataclass(frozen=True)
class Workspace:
    """What a trial gets from the place where it runs, such as its device and checkpoint path.

    None of this is part of the trial's spec or key.
    """

    device: str = "auto"
    slot: int = 0  # the worker's number on its machine, which decides its GPU
    files: Mapping[str, bytes] = field(default_factory=dict)  # earlier trials' files, by name
    # Digests of the code and data that the trial depends on. Files that it reads are added as it
    # runs.
    inputs: Inputs = field(default_factory=dict)
    checkpoint: Path | None = None
    checkpoint_every: float = 120  # seconds
    tensorboard: Path | None = None
    report: Report = _ignore_status

    def to_send(self) -> "Workspace":
        """Return a copy without the `report` callback, to be pickled for a worker process."""
        return replace(self, report=_ignore_status)


@dataclass(frozen=True)
class Outcome:
    """What running a trial produced: its measures and files, or the traceback of its failure."""

    measures: Measures | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # the files to store, by suffix
    error: str | None = None
    inputs: Inputs = field(default_factory=dict)  # digests of the code and data that it used


class Spec:
    """The base class for the complete description of a trial, which also knows how to run it."""

    attempts: ClassVar[int] = 2  # how often the trial is run before it counts as failed
    quiet_seconds: ClassVar[float] = 60  # the silence after which the trial may count as stalled

    def stored(self) -> dict[str, Any]:
        """Return everything that decides the outcome, as plain data."""
        raise NotImplementedError

    def run(self, workspace: Workspace) -> Outcome:
        """Carry out the trial, and return its measures and files."""
        raise NotImplementedError

    @functools.cached_property
    def key(self) -> str:
        """The hash of `stored()`, which identifies the trial and names its files."""
        return digest(self.stored())

    @property
    def parent(self) -> "Spec | None":
        """The trial that this one continues, which is run again if its files have been deleted."""
        return None

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the earlier trials' files that this trial reads from its workspace."""
        return ()

    @property
    def imports(self) -> tuple[str, ...]:
        """The slow modules that the trial needs, and that are safe to import before a fork."""
        return ()


class Trial(NamedTuple):
    """A study's request for a trial: the spec to run, and labels that say what it is for."""

    spec: Spec
    labels: Labels


def attempt(load: Callable[[], tuple[Spec, Workspace]]) -> Outcome:
    """Run a trial once, and return its outcome together with digests of the files that it read.

    `load` returns the spec and the workspace. It is called here because it may import the user's
    code, which can fail or read files. An exception comes back as a traceback in the outcome's
    `error`, since not every exception can be pickled.
    """
    with _ONE_AT_A_TIME, files_read() as inputs:
        try:
            spec, workspace = load()
            # Add the inputs known beforehand. Those that `load` has just read take precedence.
            inputs |= workspace.inputs | inputs
            Stopwatch.on_compile = lambda: workspace.report(Status(is_compiling=True))
            return replace(spec.run(replace(workspace, inputs=inputs)), inputs=inputs)
        except (Exception, SystemExit):
            return Outcome(error=traceback.format_exc())
        finally:
            Stopwatch.on_compile = None


Fitness = Callable[[Macro, int], float | None]


@dataclass(frozen=True)
class FitnessSpec(Spec):
    """A trial of `optimize`, which calls the user's function `fitness(macro, seed)` for a score."""

    attempts: ClassVar[int] = 1  # `optimize` promises not to call the function beyond its budget.
    quiet_seconds: ClassVar[float] = 1800  # The function reports nothing until it returns.

    fitness: Fitness
    macro: Macro
    seed: int

    def stored(self) -> dict[str, Any]:
        return {"macro": self.macro, "seed": self.seed}

    def run(self, workspace: Workspace) -> Outcome:
        started = time.perf_counter()
        value = self.fitness(self.macro, self.seed)
        score = float(value) if value is not None and math.isfinite(value) else None
        return Outcome(Measures(score=score, seconds=time.perf_counter() - started))
