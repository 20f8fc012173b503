"""The usual trial, which trains one learner on one environment with one seed.

A run may be split over several trials. A trial that pauses saves its state, and the next trial,
whose parent it is, continues from that state. Evaluation follows training: a trial keeps snapshots
of its weights as it trains, and plays them afterwards.
"""

import contextlib
import dataclasses
import functools
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from longstride.agents.episodes import EpisodeRecord, play_episodes
from longstride.agents.evaluation import evaluation_measures, snapshot_steps
from longstride.agents.log import RunLog
from longstride.agents.trainer import RunConfig, Trainer, saved_weights
from longstride.envs.own_statistics import sharing_statistics
from longstride.learners import learner_kind
from longstride.runtime.checkpoint import (
    Checkpoint,
    Files,
    arrays_of,
    read_state,
    restore_checkpoint,
    save_checkpoint,
)
from longstride.runtime.devices import (
    keep_freed_memory,
    require_torch_for,
    seeded_torch,
    torch_device,
)
from longstride.runtime.folder import RunFolder
from longstride.runtime.record import Labels, Measures
from longstride.runtime.stored import stored_config
from longstride.runtime.tensorboard import curve_writer
from longstride.runtime.trial import Outcome, Spec, Status, Trial, Workspace
from longstride.seeds import seeded_globals

WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
_SNAPSHOT = "weights after "  # the prefix of a snapshot's name, which ends in its step count
_REPORT_SECONDS = 0.5
_TENSORBOARD_SECONDS = 30


class SavedState(NamedTuple):
    """The saved training state of a trial in another run folder, for a new run to continue from."""

    digest: str
    content: bytes


@dataclasses.dataclass(frozen=True)
class RunSpec(Spec):
    """A trial that trains an agent, for a whole run or for one part of a run."""

    config: RunConfig
    epochs: int = 1  # how many times to save the weights, at even intervals; 0 saves none
    episodes: int = 0  # the number of extra episodes to play after training
    pause: int | None = None  # If given, training stops at the first update from this step on.
    origin: "RunSpec | SavedState | None" = None  # the trial or state to continue from
    keeps_state: bool = False  # whether to save the state, so that a later trial can continue

    def stored(self) -> dict[str, Any]:
        origin = self.origin.digest if isinstance(self.origin, SavedState) else None
        continuation = {
            "pause": self.pause,
            "parent": self.parent.key if self.parent else origin,
            "keeps_state": self.keeps_state,
        }
        return (
            stored_config(self.config)
            | {"epochs": self.epochs, "episodes": self.episodes}
            | {key: value for key, value in continuation.items() if value}
        )

    @property
    def parent(self) -> Spec | None:
        return self.origin if isinstance(self.origin, Spec) else None

    @property
    def needs(self) -> tuple[str, ...]:
        return (f"{self.parent.key}.{STATE}",) if self.parent else ()

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.config)

    @property
    def stop(self) -> int:
        """The step count at which this trial stops training: its pause, or else the run's end."""
        return self.pause or self.config.steps

    def new_log(self) -> RunLog:
        """Return an empty log for the run. A subclass may return one that records more."""
        return self.config.new_log()

    def run(self, workspace: Workspace) -> Outcome:
        """Train the agent and evaluate it, and return the measures with the files to store."""
        log, settings = self.new_log(), self.config.settings
        is_evaluated = self.epochs > 0 or settings.score in ("greedy", "evaluation")
        takes_snapshots = settings.can_be_saved and (is_evaluated or self.keeps_state)
        if not settings.can_be_saved:
            workspace = dataclasses.replace(workspace, checkpoint=None)
        with new_trainer(self.config, workspace) as (config, trainer):
            files: Files = {f"{_SNAPSHOT}0": saved_weights(trainer)} if takes_snapshots else {}
            inherited = self._inherit(trainer, log, files, workspace)
            resumed = restore_checkpoint(
                workspace.checkpoint, trainer, log, files, workspace.inputs
            )
            due_steps = snapshot_steps(config) if takes_snapshots else []
            self._train(trainer, log, files, due_steps, workspace)
            arrays = arrays_of(trainer) if self.keeps_state else {}
            measures, watch = log.summary(settings.score), heartbeat(workspace, 1.0)
            if self.episodes:
                episodes = play_episodes(config, trainer.policy, self.episodes, watch=watch)
                measures |= _episode_measures(episodes)
            # Snapshots are never stored as files. They are evaluated here, or else left in the
            # state for the trial that continues this one.
            snapshots = {name: files.pop(name) for name in [*files] if name.startswith(_SNAPSHOT)}
            if is_evaluated:
                weights_by_step = {
                    int(name.removeprefix(_SNAPSHOT)): snapshots.pop(name) for name in [*snapshots]
                }
                measures |= evaluation_measures(
                    config, trainer, log, weights_by_step, self.stop, watch
                )
        if self.keeps_state:
            counters = log.state() | {"earlier_seconds": measures["seconds"]}
            files[STATE] = Checkpoint(arrays, counters, snapshots, {}).to_bytes()
        device = config.device.partition(":")[0]
        return Outcome(Measures(**measures, **inherited, resumed=resumed, device=device), files)

    def _inherit(
        self, trainer: Trainer, log: RunLog, files: Files, workspace: Workspace
    ) -> dict[str, Any]:
        """Load the state of `origin`, if any, and return the steps and seconds already spent."""
        if self.origin is None:
            return {}
        if isinstance(self.origin, SavedState):
            state = read_state(self.origin.content)
        else:
            state = read_state(workspace.files[self.needs[0]])
        if state is None:
            raise ValueError("The state that this run should go on from is damaged.")
        state.restore(trainer, log, files)
        return {"inherited_steps": log.env_steps, "inherited_seconds": log.earlier_seconds}

    def _train(
        self,
        trainer: Trainer,
        log: RunLog,
        files: Files,
        snapshot_steps: list[int],
        workspace: Workspace,
    ) -> None:
        """Train until `stop`, with progress reports, checkpoints and TensorBoard logs on the way.

        The weights are put into `files` at the end of each epoch, and at each of `snapshot_steps`.
        """
        first, stop, epoch = log.steps, self.stop, 1
        due = [steps for steps in snapshot_steps if first < steps < stop]
        earlier_seconds = log.seconds

        def report() -> None:
            share = min(1, (log.steps - first) / (stop - first))
            recent = statistics.fmean(log.last_returns) if log.last_returns else None
            speed = (log.steps - first) / max(log.seconds - earlier_seconds, 1e-3)
            workspace.report(Status(share, log.steps, log.total_steps, recent, speed))

        report_if_due = _every(_REPORT_SECONDS, report)

        def after_step() -> None:
            """Take any snapshot that is due, before the next update changes the weights."""
            while due and log.steps >= due[0]:
                files[f"{_SNAPSHOT}{due.pop(0)}"] = saved_weights(trainer)
            report_if_due()

        def save_epochs() -> None:
            nonlocal epoch
            while epoch <= self.epochs and log.steps * self.epochs >= epoch * log.total_steps:
                files.setdefault(epoch_file(epoch, self.epochs), saved_weights(trainer))
                epoch += 1

        log.on_record = after_step
        after_update = [save_epochs] if self.config.settings.can_be_saved else []
        if workspace.tensorboard:
            after_update.append(
                _every(_TENSORBOARD_SECONDS, curve_writer(workspace.tensorboard, log))
            )
        if path := workspace.checkpoint:
            save = functools.partial(save_checkpoint, path, trainer, log, files, workspace.inputs)
            after_update.append(_every(workspace.checkpoint_every, save))
        if first >= stop:  # The parent trial or the checkpoint has already trained this far.
            save_epochs()
            return
        with contextlib.closing(trainer.train(log)) as policies:
            for _ in policies:
                for callback in after_update:
                    callback()
                if self.pause and log.steps >= self.pause:
                    break
        report()


def training_trial(spec: RunSpec, role: str, seed: int, **labels: Any) -> Trial:
    """Return the Trial that runs `spec` with this seed, labelled with its role in the study.

    Most labels are read from the spec's configuration, and `labels` adds others.
    """
    config = dataclasses.replace(spec.config, seed=seed)
    settings, variant = config.settings, config.variant
    all_labels = Labels(
        role,
        env=config.env.name,
        learner=config.learner,
        macro=variant.macro_text(config.env.layout.action_names),
        repeat=variant.repeat,
        durations=variant.durations,
        explore=variant.explorer and variant.explorer.name,
        seed=seed,
        metric=settings.score,
        steps=spec.stop,
        step_unit=settings.step_unit,
        learning_starts=settings.warm_up_steps,
        **labels,
    )
    return Trial(dataclasses.replace(spec, config=config), all_labels)


def keep_only_state_of(folder: RunFolder, key: str | None) -> None:
    """Delete the saved training state of every trial in the folder except trial `key`.

    States are large. If a deleted one is needed later, its trial is run again.
    """
    names = (path.name for path in folder.file(STATE).parent.glob(f"*.{STATE}"))
    folder.discard([name for name in names if name != f"{key}.{STATE}"])


def epoch_file(epoch: int, epochs: int) -> str:
    """Return the suffix of the file that holds the weights after `epoch`, counted from 1."""
    return WEIGHTS if epoch == epochs else f"epoch-{epoch}.safetensors"


def imports_of(config: RunConfig) -> tuple[str, ...]:
    """Return the slow modules that this run needs, so that they can be imported before a fork."""
    slow = {"torch": config.uses_torch, "envpool": config.env.is_envpool}
    learner = learner_kind(config.learner).code.partition(":")[0]
    return (__name__, learner, *(module for module, is_needed in slow.items() if is_needed))


@contextlib.contextmanager
def new_trainer(config: RunConfig, workspace: Workspace) -> Iterator[tuple[RunConfig, Trainer]]:
    """Give `(config, trainer)`: an untrained trainer, and the configuration it was built with.

    That configuration has the chosen device and the environment's time limit filled in. For the
    duration of the block, the global random generators are seeded and threads are limited.
    """
    require_torch_for(config)
    make = pkgutil.resolve_name(learner_kind(config.learner).code)
    config = dataclasses.replace(config, env=config.env.with_measured_time_limit(config.steps))
    with contextlib.ExitStack() as stack:
        if config.uses_torch or (config.settings.has_network and workspace.device == "cuda"):
            device = torch_device(workspace.device, workspace.slot, config.is_small)
            config = dataclasses.replace(config, device=device)

        if config.settings.has_network and config.device == "cpu":
            keep_freed_memory()
        if config.uses_torch or "torch" in sys.modules:  # The environment may use torch.
            stack.enter_context(seeded_torch(config.seed, config.threads, config.device))
        stack.enter_context(seeded_globals(config.seed))
        stack.enter_context(sharing_statistics())
        stack.enter_context(threadpool_limits(1, "blas"))
        yield config, make(config)


def heartbeat(workspace: Workspace, share: float) -> Callable[..., None]:
    """Return a callback for each step of an evaluation, which reports that the trial is alive.

    It ignores its arguments, and reports `share` as the fraction done, at most twice a second.
    """
    beat = _every(_REPORT_SECONDS, lambda: workspace.report(Status(share)))
    return lambda *step: beat()


def _every(seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
    """Return a function that calls `callback` only if `seconds` have passed since it last did."""
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            callback()
            due = time.monotonic() + seconds

    return when_due


def _episode_measures(episodes: list[EpisodeRecord]) -> dict[str, float]:
    """Return the episodes' mean return, mean primitive steps, and share that terminated."""
    return {
        "evaluation_return": statistics.fmean(sum(each.rewards) for each in episodes),
        "evaluation_steps": statistics.fmean(sum(each.durations) for each in episodes),
        "evaluation_terminated": statistics.fmean(each.terminated for each in episodes),
    }
