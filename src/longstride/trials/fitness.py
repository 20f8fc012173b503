"""A trial whose training is the user's own function."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from longstride.macros.parsing import Macro
from longstride.trials.record import Measures
from longstride.trials.spec import Outcome, Spec, Workspace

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
