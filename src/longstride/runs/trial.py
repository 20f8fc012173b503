"""A trial: one learner trained on one environment with one seed."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import safetensors.numpy

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.fingerprint import fingerprint
from longstride.learners.catalog import LEARNERS
from longstride.learners.evaluation import play_episodes
from longstride.learners.log import TrainingLog
from longstride.learners.settings import NetworkSettings, Settings
from longstride.learners.task import Learner, Task
from longstride.macros.parsing import Macro, format_macros, name_actions
from longstride.runs.checkpoint import restore_checkpoint, save_checkpoint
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

    def name(self, macros: Iterable[Macro]) -> str:
        return format_macros(name_actions(macro, self.env.layout.action_names) for macro in macros)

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
    episodes: int = 0  # to play after training
    keeps_weights: bool = True

    def spec(self) -> dict[str, Any]:
        own = {"macros": self.macros, "seed": self.seed, "episodes": self.episodes}
        return self.recipe.spec | own

    def run(self, workspace: Workspace) -> Outcome:
        settings, layout = self.recipe.settings, self.recipe.env.layout
        log = TrainingLog(self.recipe.steps, settings.step_unit, settings.n_envs, layout.n_actions)
        with self.recipe.build(self.macros, self.seed, workspace) as (task, learner):
            chores, resumed = [], False
            if report := workspace.report:
                chores.append(_every(_REPORT_SECONDS, lambda: report(log.progress)))
            if path := workspace.checkpoint:
                resumed = restore_checkpoint(path, learner, log)
                save = functools.partial(save_checkpoint, path, learner, log)
                chores.append(_every(workspace.checkpoint_every, save))

            def pause() -> None:
                for chore in chores:
                    chore()

            learner.learn(log, pause)
            device = task.device.partition(":")[0]
            result = log.summary(settings.score) | {"resumed": resumed, "device": device}
            if self.episodes:
                result |= _evaluate(task, learner, self.episodes)
            weights = learner.weights() if self.keeps_weights else None
        return Outcome(result, {WEIGHTS: safetensors.numpy.save(weights)} if weights else {})


def _evaluate(task: Task, learner: Learner, count: int) -> dict[str, float]:
    episodes = play_episodes(task, learner, count, greedy=not learner.draws_choices)
    return {
        "evaluation_return": statistics.fmean(sum(each.rewards) for each in episodes),
        "evaluation_steps": statistics.fmean(sum(each.durations) for each in episodes),
        "evaluation_terminated": statistics.fmean(each.terminated for each in episodes),
    }


def _every(seconds: float, chore: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            chore()
            due = time.monotonic() + seconds

    return when_due
