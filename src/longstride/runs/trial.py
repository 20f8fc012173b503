"""A trial: one learner trained on one environment with one seed."""

import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import safetensors.numpy

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.fingerprint import fingerprint
from longstride.learners.catalog import LEARNERS
from longstride.learners.log import TrainingLog
from longstride.learners.settings import NetworkSettings, Settings
from longstride.learners.task import Learner, Task
from longstride.macros.parsing import Macro
from longstride.runs.isolation import seeded_numpy, seeded_torch, torch_device
from longstride.runs.job import Job, Outcome, Workspace

WEIGHTS = "weights.safetensors"
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Recipe:
    """How to train, short of the macros and the seed."""

    env: Environment
    learner: str
    settings: Settings
    steps: int
    threads: int = 1  # torch's thread count changes the bits of the result

    @functools.cached_property
    def spec(self) -> dict[str, Any]:
        settings = self.settings.model_dump()
        if callable(network := settings.get("network")):
            settings["network"] = {"name": plugins.name_of(network), "source": fingerprint(network)}
        return {
            "env": self.env.describe(),
            "learner": self.learner,
            "settings": settings,
            "steps": self.steps,
            "threads": self.threads,
        }

    @property
    def is_small(self) -> bool:
        return getattr(self.settings, "network", "mlp") == "mlp"

    @contextlib.contextmanager
    def build(
        self, macros: tuple[Macro, ...], seed: int, workspace: Workspace
    ) -> Iterator[tuple[Task, Learner]]:
        """An untrained learner, with all global state seeded for as long as it is in use."""
        with contextlib.ExitStack() as stack:
            device = "cpu"
            if isinstance(self.settings, NetworkSettings):
                device = torch_device(workspace.device, workspace.slot, self.is_small)
                stack.enter_context(seeded_torch(seed, self.threads, device))
            stack.enter_context(seeded_numpy(seed))
            task = Task(self.env, self.settings, macros, seed, self.threads, device)
            yield task, plugins.load(LEARNERS[self.learner].code, "learner")(task)


@dataclass(frozen=True)
class Trial(Job):
    recipe: Recipe
    macros: tuple[Macro, ...]
    seed: int
    keeps_weights: bool = True

    def spec(self) -> dict[str, Any]:
        return self.recipe.spec | {"macros": self.macros, "seed": self.seed}

    def run(self, workspace: Workspace) -> Outcome:
        settings, layout = self.recipe.settings, self.recipe.env.layout
        log = TrainingLog(self.recipe.steps, settings.step_unit, settings.n_envs, layout.n_actions)
        reported = time.monotonic()

        def pause() -> None:
            nonlocal reported
            if workspace.report and time.monotonic() > reported + _REPORT_SECONDS:
                reported = time.monotonic()
                workspace.report(log.progress)

        with self.recipe.build(self.macros, self.seed, workspace) as (task, learner):
            learner.learn(log, pause)
            result = log.summary(settings.score) | {"device": task.device.partition(":")[0]}
            files = (
                {WEIGHTS: safetensors.numpy.save(learner.weights())} if self.keeps_weights else {}
            )
        return Outcome(result, files)
