"""The usual trial: one learner trained on one environment with one seed."""

import contextlib
import dataclasses
import functools
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from longstride.agents.deployment import POINTS, deployment_measures
from longstride.agents.evaluation import Playthrough, play_episodes
from longstride.agents.log import TrainingLog
from longstride.agents.trainer import Trainer, Training, saved_weights
from longstride.envs.own_statistics import sharing_statistics
from longstride.learners import learner_kind
from longstride.runtime.checkpoint import Files, restore_checkpoint, save_checkpoint
from longstride.runtime.devices import keep_freed_memory, seeded_torch, torch_device
from longstride.runtime.record import Labels, Measures
from longstride.runtime.stored import stored_training
from longstride.runtime.tensorboard import curve_writer
from longstride.runtime.trial import Outcome, Spec, Trial, Workspace
from longstride.seeds import seeded_globals

WEIGHTS = "weights.safetensors"
_REPORT_SECONDS = 0.5
_TENSORBOARD_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class TrainingSpec(Spec):
    training: Training
    epochs: int = 1  # The weights are saved at the end of each, so with 0 none are kept.
    episodes: int = 0  # to play after training

    def stored(self) -> dict[str, Any]:
        return stored_training(self.training) | {"epochs": self.epochs, "episodes": self.episodes}

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.training)

    def new_log(self) -> TrainingLog:
        return self.training.new_log()

    def run(self, workspace: Workspace) -> Outcome:
        log, score = self.new_log(), self.training.settings.score
        is_deployed = self.epochs > 0 or score in ("greedy", "evaluation")
        points = POINTS if score == "evaluation" else int(is_deployed)
        if not self.training.settings.can_be_saved:
            points, workspace = 0, dataclasses.replace(workspace, checkpoint=None)
        with new_trainer(self.training, workspace) as (training, trainer):
            files: Files = {_point_file(0): saved_weights(trainer)} if points else {}
            resumed = restore_checkpoint(
                workspace.checkpoint, trainer, log, files, workspace.inputs
            )
            self._train(trainer, log, files, points, workspace)
            measures, watch = log.summary(score), heartbeat(workspace, 1.0)
            if self.episodes:
                played = play_episodes(training, trainer.policy, self.episodes, watch=watch)
                measures |= _episode_measures(played)
            earlier = [files.pop(_point_file(i)) for i in range(points)]
            if is_deployed:
                measures |= deployment_measures(training, trainer, log, earlier, watch)
        device = training.device.partition(":")[0]
        return Outcome(Measures(**measures, resumed=resumed, device=device), files)

    def _train(
        self, trainer: Trainer, log: TrainingLog, files: Files, points: int, workspace: Workspace
    ) -> None:
        """Train, and put the weights of each epoch and of each point of the curve into `files`."""
        report = _every(_REPORT_SECONDS, lambda: workspace.report(log.progress))
        point, epoch = log.steps * points // log.total_steps + 1, 1

        def after_step() -> None:
            """A point gets the weights as they are when it falls due, before any later update."""
            nonlocal point
            while point < points and log.steps * points >= point * log.total_steps:
                files[_point_file(point)], point = saved_weights(trainer), point + 1
            report()

        def save_epochs() -> None:
            nonlocal epoch
            while epoch <= self.epochs and log.steps * self.epochs >= epoch * log.total_steps:
                files.setdefault(epoch_file(epoch, self.epochs), saved_weights(trainer))
                epoch += 1

        log.on_record = after_step
        chores = [save_epochs] if self.training.settings.can_be_saved else []
        if workspace.tensorboard:
            chores.append(_every(_TENSORBOARD_SECONDS, curve_writer(workspace.tensorboard, log)))
        if path := workspace.checkpoint:
            save = functools.partial(save_checkpoint, path, trainer, log, files, workspace.inputs)
            chores.append(_every(workspace.checkpoint_every, save))
        with contextlib.closing(trainer.train(log)) as policies:
            for _ in policies:
                for chore in chores:
                    chore()


def training_trial(spec: TrainingSpec, role: str, seed: int, **labels: Any) -> Trial:
    """Return the trial of a spec on this seed. `labels` go beside those that the spec gives."""
    training = dataclasses.replace(spec.training, seed=seed)
    settings, variant = training.settings, training.variant
    named = Labels(
        role,
        env=training.env.name,
        learner=training.learner,
        macro=variant.macro_text(training.env.layout.action_names),
        repeat=variant.repeat,
        durations=variant.durations,
        explore=variant.explorer and variant.explorer.name,
        seed=seed,
        metric=settings.score,
        steps=training.steps,
        step_unit=settings.step_unit,
        learning_starts=settings.warm_up_steps,
        **labels,
    )
    return Trial(dataclasses.replace(spec, training=training), named)


def epoch_file(epoch: int, epochs: int) -> str:
    return WEIGHTS if epoch == epochs else f"epoch-{epoch}.safetensors"


def imports_of(training: Training) -> tuple[str, ...]:
    slow = {"torch": training.uses_torch, "envpool": training.env.is_envpool}
    learner = learner_kind(training.learner).code.partition(":")[0]
    return (__name__, learner, *(module for module, is_needed in slow.items() if is_needed))


@contextlib.contextmanager
def new_trainer(training: Training, workspace: Workspace) -> Iterator[tuple[Training, Trainer]]:
    """Give an untrained trainer, and its training with the device that it got.

    All global state is seeded for as long as the trainer is in use.
    """
    make = pkgutil.resolve_name(learner_kind(training.learner).code)
    with contextlib.ExitStack() as stack:
        if training.uses_torch or (training.settings.has_network and workspace.device == "cuda"):
            device = torch_device(workspace.device, workspace.slot, training.is_small)
            training = dataclasses.replace(training, device=device)

        if training.settings.has_network and training.device == "cpu":
            keep_freed_memory()
        if training.uses_torch or "torch" in sys.modules:  # as for an environment that uses it
            stack.enter_context(seeded_torch(training.seed, training.threads, training.device))
        stack.enter_context(seeded_globals(training.seed))
        stack.enter_context(sharing_statistics())
        stack.enter_context(threadpool_limits(1, "blas"))
        yield training, make(training)


def heartbeat(workspace: Workspace, share: float) -> Callable[..., None]:
    """Return a function to call at each step of play, to show that the trial has not stalled."""
    beat = _every(_REPORT_SECONDS, lambda: workspace.report(share))
    return lambda *step: beat()


def _every(seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            callback()
            due = time.monotonic() + seconds

    return when_due


def _point_file(point: int) -> str:
    return f"point-{point}.safetensors"


def _episode_measures(episodes: list[Playthrough]) -> dict[str, float]:
    return {
        "evaluation_return": statistics.fmean(sum(each.rewards) for each in episodes),
        "evaluation_steps": statistics.fmean(sum(each.durations) for each in episodes),
        "evaluation_terminated": statistics.fmean(each.terminated for each in episodes),
    }
