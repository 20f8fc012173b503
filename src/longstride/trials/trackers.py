"""What is saved and logged while a learner trains. None of it changes what the learner does."""

import time
from collections.abc import Callable

import safetensors.numpy

from longstride.learners.log import TrainingLog
from longstride.learners.training import Learner
from longstride.trials.checkpoint import Files, save_checkpoint
from longstride.trials.spec import Workspace
from longstride.trials.tensorboard import curve_writer

WEIGHTS = "weights.safetensors"
_REPORT_SECONDS = 0.5
_TENSORBOARD_SECONDS = 30

Tracker = Callable[[], None]


def epoch_file(epoch: int, epochs: int) -> str:
    return WEIGHTS if epoch == epochs else f"epoch-{epoch}.safetensors"


def trackers(
    learner: Learner, log: TrainingLog, files: Files, epochs: int, workspace: Workspace
) -> Tracker:
    """What the learner calls when it pauses. Each epoch's weights go into `files`."""

    def save_epochs() -> None:
        while len(files) < min(epochs, log.steps * epochs // log.total_steps):
            files[epoch_file(len(files) + 1, epochs)] = safetensors.numpy.save(learner.weights())

    each = [save_epochs, _every(_REPORT_SECONDS, lambda: workspace.report(log.progress))]
    if workspace.tensorboard:
        each.append(_every(_TENSORBOARD_SECONDS, curve_writer(workspace.tensorboard, log)))
    if path := workspace.checkpoint:
        seconds = workspace.checkpoint_every
        each.append(_every(seconds, lambda: save_checkpoint(path, learner, log, files)))

    def track() -> None:
        for tracker in each:
            tracker()

    return track


def heartbeat(workspace: Workspace, share: float) -> Callable[..., None]:
    """To call at each step of play, which shows that the trial has not stalled."""
    beat = _every(_REPORT_SECONDS, lambda: workspace.report(share))
    return lambda *step: beat()


def _every(seconds: float, tracker: Tracker) -> Tracker:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            tracker()
            due = time.monotonic() + seconds

    return when_due
