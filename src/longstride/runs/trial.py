"""A trial: one learner trained on one environment with one seed."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from longstride import plugins
from longstride.envs.environment import Environment
from longstride.exploration.settings import ExplorerSettings
from longstride.fingerprint import fingerprint
from longstride.inputs import Model
from longstride.learners.catalog import LEARNERS
from longstride.learners.evaluation import play_episodes
from longstride.learners.log import TrainingLog
from longstride.learners.settings import Settings
from longstride.learners.training import Learner, Training
from longstride.macros.parsing import Macro, format_macros, name_actions
from longstride.runs.checkpoint import restore_checkpoint, save_checkpoint
from longstride.runs.isolation import keep_freed_memory, seeded_numpy, seeded_torch, torch_device
from longstride.runs.job import Job, Outcome, Workspace
from longstride.runs.tensorboard import write_points

WEIGHTS = "weights.safetensors"
_REPORT_SECONDS = 0.5
_TENSORBOARD_SECONDS = 30
# What a spec means if it lacks a setting. Leaving these out keeps the keys of stored trials valid.
UNSTATED: dict[str, dict[str, Any]] = {learner: {"pace": "decision"} for learner in LEARNERS}
UNSTATED["curiosity"]["unit_features"] = False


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
        return {
            "env": self.env.describe(),
            "learner": self.learner,
            "settings": {
                key: value
                for key, value in describe(self.settings).items()
                if (key, value) not in UNSTATED.get(self.learner, {}).items()
            },
            "steps": self.steps,
            "threads": self.threads,
        }

    @property
    def is_small(self) -> bool:
        return self.settings.is_small(self.env.layout)

    def name(self, macros: Iterable[Macro]) -> str:
        return format_macros(name_actions(macro, self.env.layout.action_names) for macro in macros)

    @contextlib.contextmanager
    def build(
        self,
        macros: tuple[Macro, ...],
        seed: int,
        workspace: Workspace,
        explorer: ExplorerSettings | None = None,
    ) -> Iterator[tuple[Training, Learner]]:
        """An untrained learner, with all global state seeded for as long as it is in use."""
        with contextlib.ExitStack() as stack:
            device = "cpu"
            if self.settings.uses_torch:
                device = torch_device(workspace.device, workspace.slot, self.is_small)
                if device == "cpu" and not self.is_small:
                    keep_freed_memory()
                stack.enter_context(seeded_torch(seed, self.threads, device))
            stack.enter_context(seeded_numpy(seed))
            training = Training(
                self.env,
                self.learner,
                self.settings,
                self.steps,
                macros,
                explorer=explorer,
                seed=seed,
                threads=self.threads,
                device=device,
            )
            yield training, plugins.load(LEARNERS[self.learner].code, "learner")(training)


@dataclass(frozen=True)
class Trial(Job):
    recipe: Recipe
    macros: tuple[Macro, ...]
    seed: int
    explorer: tuple[str, ExplorerSettings] | None = None  # with its name
    epochs: int = 1  # the weights are saved at the end of each
    episodes: int = 0  # to play after training
    keeps_weights: bool = True

    def spec(self) -> dict[str, Any]:
        return self.recipe.spec | {
            "macros": self.macros,
            "explorer": describe(self.explorer[1]) if self.explorer else None,
            "seed": self.seed,
            "epochs": self.epochs,
            "episodes": self.episodes,
        }

    def run(self, workspace: Workspace) -> Outcome:
        settings, layout = self.recipe.settings, self.recipe.env.layout
        log = TrainingLog(self.recipe.steps, settings.step_unit, settings.n_envs, layout.n_actions)
        explorer = self.explorer[1] if self.explorer else None
        files: dict[str, bytes] = {}
        with self.recipe.build(self.macros, self.seed, workspace, explorer) as (training, learner):

            def save_epochs() -> None:
                while len(files) < min(self.epochs, log.steps * self.epochs // log.budget):
                    name = epoch_file(len(files) + 1, self.epochs)
                    files[name] = safetensors.numpy.save(learner.weights())

            chores = [save_epochs] if self.keeps_weights else []
            resumed = False
            if report := workspace.report:
                chores.append(_every(_REPORT_SECONDS, lambda: report(log.progress)))
            if logs := workspace.tensorboard:
                chores.append(_every(_TENSORBOARD_SECONDS, _curve_writer(logs, log)))
            if path := workspace.checkpoint:
                resumed = restore_checkpoint(path, learner, log, files)
                save = functools.partial(save_checkpoint, path, learner, log, files)
                chores.append(_every(workspace.checkpoint_every, save))

            def pause() -> None:
                for chore in chores:
                    chore()

            learner.learn(log, pause)
            device = training.device.partition(":")[0]
            result = log.summary(settings.score) | {"resumed": resumed, "device": device}
            if self.episodes:
                result |= _evaluate(training, learner, self.episodes)
        return Outcome(result, files)


def epoch_file(epoch: int, epochs: int) -> str:
    return WEIGHTS if epoch == epochs else f"epoch-{epoch}.safetensors"


def describe(value: Any) -> Any:
    """Settings as plain data, with any class or function as its name and its code's digests."""
    if isinstance(value, Model | dict):
        return {key: describe(each) for key, each in dict(value).items()}
    if callable(value):
        return {"name": plugins.name_of(value), "source": fingerprint(value)}
    return value if isinstance(value, tuple | list | str | int | float | None) else repr(value)


def _evaluate(training: Training, learner: Learner, count: int) -> dict[str, float]:
    episodes = play_episodes(training, learner, count)
    return {
        "evaluation_return": statistics.fmean(sum(each.rewards) for each in episodes),
        "evaluation_steps": statistics.fmean(sum(each.durations) for each in episodes),
        "evaluation_terminated": statistics.fmean(each.terminated for each in episodes),
    }


def _curve_writer(folder: Path, log: TrainingLog) -> Callable[[], None]:
    written = 0

    def write_new_points() -> None:
        nonlocal written
        if len(log.curve) > written:
            write_points(folder, log.budget, log.curve, log.macro_curve, written)
            written = len(log.curve)

    return write_new_points


def _every(seconds: float, chore: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            chore()
            due = time.monotonic() + seconds

    return when_due
