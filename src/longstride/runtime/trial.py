"""A trial is a pure function of its spec, so any worker can run it and any study can reuse it."""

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
    """What a running trial reports of itself. It gives its steps only while it trains."""

    share: float = 0.0  # of the trial that is done
    steps: int = 0  # of its whole run so far, with those of the trials that it goes on from
    total_steps: int = 0
    recent_return: float | None = None  # the mean of the last training episodes
    steps_per_second: float = 0.0
    is_compiling: bool = False


Report = Callable[[Status], None]


def _tell_nobody(status: Status) -> None:
    return None


@dataclass(frozen=True)
class Workspace:
    """Where and how a trial runs. None of this is part of its spec."""

    device: str = "auto"
    slot: int = 0  # which worker of the machine this is
    files: Mapping[str, bytes] = field(default_factory=dict)  # of earlier trials, that it needs
    inputs: Inputs = field(default_factory=dict)  # The files that it reads are added as it runs.
    checkpoint: Path | None = None
    checkpoint_every: float = 120  # seconds
    tensorboard: Path | None = None
    report: Report = _tell_nobody

    def to_send(self) -> "Workspace":
        """Return a copy to send to another process, which has its own way to report."""
        return replace(self, report=_tell_nobody)


@dataclass(frozen=True)
class Outcome:
    measures: Measures | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # by the ending of their name
    error: str | None = None
    inputs: Inputs = field(default_factory=dict)


class Spec:
    attempts: ClassVar[int] = 2
    quiet_seconds: ClassVar[float] = 60  # without a report, before it may have stalled

    def stored(self) -> dict[str, Any]:
        """Return everything that decides the outcome, as plain data."""
        raise NotImplementedError

    def run(self, workspace: Workspace) -> Outcome:
        raise NotImplementedError

    @functools.cached_property
    def key(self) -> str:
        return digest(self.stored())

    @property
    def parent(self) -> "Spec | None":
        """The trial that makes the files which this one needs, if that can simply be run again."""
        return None

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the files of earlier trials that this one reads."""
        return ()

    @property
    def imports(self) -> tuple[str, ...]:
        """The slow modules that the trial needs, and that are safe to import before a fork."""
        return ()


class Trial(NamedTuple):
    spec: Spec
    labels: Labels


def attempt(load: Callable[[], tuple[Spec, Workspace]]) -> Outcome:
    """Run the spec that `load` gives, which may import the user's code, and note what it reads.

    What it raises comes back as text, since not every exception can be pickled.
    """
    with _ONE_AT_A_TIME, files_read() as inputs:
        try:
            spec, workspace = load()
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
    attempts: ClassVar[int] = 1  # `optimize` promises how often it calls the function at most
    quiet_seconds: ClassVar[float] = 1800  # it reports nothing until it ends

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
