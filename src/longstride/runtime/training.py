"""The usual trial: one learner trained on one environment with one seed."""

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

from longstride.agents.episodes import Playthrough, play_episodes
from longstride.agents.evaluation import evaluation_measures, moments_to_keep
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
_MOMENT = "weights after "  # so many steps, which are played and then dropped
_REPORT_SECONDS = 0.5
_TENSORBOARD_SECONDS = 30


class SavedState(NamedTuple):
    """The state of a trial in another run folder."""

    digest: str
    content: bytes


@dataclasses.dataclass(frozen=True)
class RunSpec(Spec):
    """A run, or one stretch of it: from where its parent stopped, until it pauses or ends."""

    config: RunConfig
    epochs: int = 1  # The weights are saved at the end of each, so with 0 none are kept.
    episodes: int = 0  # to play after training
    pause: int | None = None  # It stops at the first update from this many steps on.
    origin: "RunSpec | SavedState | None" = None  # that it goes on from
    keeps_state: bool = False  # so that another trial can go on from it

    def stored(self) -> dict[str, Any]:
        origin = self.origin.digest if isinstance(self.origin, SavedState) else None
        stretch = {
            "pause": self.pause,
            "parent": self.parent.key if self.parent else origin,
            "keeps_state": self.keeps_state,
        }
        return (
            stored_config(self.config)
            | {"epochs": self.epochs, "episodes": self.episodes}
            | {key: value for key, value in stretch.items() if value}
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
        return self.pause or self.config.steps

    def new_log(self) -> RunLog:
        return self.config.new_log()

    def run(self, workspace: Workspace) -> Outcome:
        log, settings = self.new_log(), self.config.settings
        is_deployed = self.epochs > 0 or settings.score in ("greedy", "evaluation")
        is_played_later = settings.can_be_saved and (is_deployed or self.keeps_state)
        if not settings.can_be_saved:
            workspace = dataclasses.replace(workspace, checkpoint=None)
        with new_trainer(self.config, workspace) as (config, trainer):
            files: Files = {f"{_MOMENT}0": saved_weights(trainer)} if is_played_later else {}
            inherited = self._inherit(trainer, log, files, workspace)
            resumed = restore_checkpoint(
                workspace.checkpoint, trainer, log, files, workspace.inputs
            )
            moments = moments_to_keep(config) if is_played_later else []
            self._train(trainer, log, files, moments, workspace)
            arrays = arrays_of(trainer) if self.keeps_state else {}
            measures, watch = log.summary(settings.score), heartbeat(workspace, 1.0)
            if self.episodes:
                played = play_episodes(config, trainer.policy, self.episodes, watch=watch)
                measures |= _episode_measures(played)
            kept = {name: files.pop(name) for name in [*files] if name.startswith(_MOMENT)}
            if is_deployed:
                earlier = {int(name.removeprefix(_MOMENT)): kept.pop(name) for name in [*kept]}
                measures |= evaluation_measures(config, trainer, log, earlier, self.stop, watch)
        if self.keeps_state:
            counters = log.state() | {"earlier_seconds": measures["seconds"]}
            files[STATE] = Checkpoint(arrays, counters, kept, {}).to_bytes()
        device = config.device.partition(":")[0]
        return Outcome(Measures(**measures, **inherited, resumed=resumed, device=device), files)

    def _inherit(
        self, trainer: Trainer, log: RunLog, files: Files, workspace: Workspace
    ) -> dict[str, Any]:
        """Take over the state that this trial goes on from, and return what that had spent."""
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
        moments: list[int],
        workspace: Workspace,
    ) -> None:
        """Train, and put the weights of each epoch and of each of the `moments` into `files`."""
        first, stop, epoch = log.steps, self.stop, 1
        due = [steps for steps in moments if first < steps < stop]
        earlier_seconds = log.seconds

        def report() -> None:
            share = min(1, (log.steps - first) / (stop - first))
            recent = statistics.fmean(log.last_returns) if log.last_returns else None
            speed = (log.steps - first) / max(log.seconds - earlier_seconds, 1e-3)
            workspace.report(Status(share, log.steps, log.total_steps, recent, speed))

        report_if_due = _every(_REPORT_SECONDS, report)

        def after_step() -> None:
            """A moment gets the weights as they are when it falls due, before any later update."""
            while due and log.steps >= due[0]:
                files[f"{_MOMENT}{due.pop(0)}"] = saved_weights(trainer)
            report_if_due()

        def save_epochs() -> None:
            nonlocal epoch
            while epoch <= self.epochs and log.steps * self.epochs >= epoch * log.total_steps:
                files.setdefault(epoch_file(epoch, self.epochs), saved_weights(trainer))
                epoch += 1

        log.on_record = after_step
        chores = [save_epochs] if self.config.settings.can_be_saved else []
        if workspace.tensorboard:
            chores.append(_every(_TENSORBOARD_SECONDS, curve_writer(workspace.tensorboard, log)))
        if path := workspace.checkpoint:
            save = functools.partial(save_checkpoint, path, trainer, log, files, workspace.inputs)
            chores.append(_every(workspace.checkpoint_every, save))
        if first >= stop:  # The last rollout of its parent, or of its checkpoint, reached this far.
            save_epochs()
            return
        with contextlib.closing(trainer.train(log)) as policies:
            for _ in policies:
                for chore in chores:
                    chore()
                if self.pause and log.steps >= self.pause:
                    break
        report()


def training_trial(spec: RunSpec, role: str, seed: int, **labels: Any) -> Trial:
    """Return the trial of a spec on this seed. `labels` go beside those that the spec gives."""
    config = dataclasses.replace(spec.config, seed=seed)
    settings, variant = config.settings, config.variant
    named = Labels(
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
    return Trial(dataclasses.replace(spec, config=config), named)


def keep_only_state_of(folder: RunFolder, key: str | None) -> None:
    """Delete the other trials' states, which are large. One that is needed again is made again."""
    names = (path.name for path in folder.file(STATE).parent.glob(f"*.{STATE}"))
    folder.discard([name for name in names if name != f"{key}.{STATE}"])


def epoch_file(epoch: int, epochs: int) -> str:
    return WEIGHTS if epoch == epochs else f"epoch-{epoch}.safetensors"


def imports_of(config: RunConfig) -> tuple[str, ...]:
    slow = {"torch": config.uses_torch, "envpool": config.env.is_envpool}
    learner = learner_kind(config.learner).code.partition(":")[0]
    return (__name__, learner, *(module for module, is_needed in slow.items() if is_needed))


@contextlib.contextmanager
def new_trainer(config: RunConfig, workspace: Workspace) -> Iterator[tuple[RunConfig, Trainer]]:
    """Give an untrained trainer, and its training with the device that it got.

    All global state is seeded for as long as the trainer is in use.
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
        if config.uses_torch or "torch" in sys.modules:  # as for an environment that uses it
            stack.enter_context(seeded_torch(config.seed, config.threads, config.device))
        stack.enter_context(seeded_globals(config.seed))
        stack.enter_context(sharing_statistics())
        stack.enter_context(threadpool_limits(1, "blas"))
        yield config, make(config)


def heartbeat(workspace: Workspace, share: float) -> Callable[..., None]:
    """Return a function to call at each step of play, to show that the trial has not stalled."""
    beat = _every(_REPORT_SECONDS, lambda: workspace.report(Status(share)))
    return lambda *step: beat()


def _every(seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def when_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            callback()
            due = time.monotonic() + seconds

    return when_due


def _episode_measures(episodes: list[Playthrough]) -> dict[str, float]:
    return {
        "evaluation_return": statistics.fmean(sum(each.rewards) for each in episodes),
        "evaluation_steps": statistics.fmean(sum(each.durations) for each in episodes),
        "evaluation_terminated": statistics.fmean(each.terminated for each in episodes),
    }
