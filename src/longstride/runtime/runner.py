"""Get the results of a batch of trials, reusing the stored ones and running the others."""

import contextlib
import functools
import itertools
import logging
import shutil
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from longstride.runtime.folder import RunFolder
from longstride.runtime.pools import WorkerPool
from longstride.runtime.progress import Activity, Progress
from longstride.runtime.record import Record, cause_of
from longstride.runtime.tensorboard import log_folder, write_curves
from longstride.runtime.trial import Outcome, Spec, Status, Trial, Workspace
from longstride.staleness import Inputs

logger = logging.getLogger(__name__)


@dataclass
class Runner:
    """The object that runs a study's trials on a worker pool, and stores them in the run folder."""

    folder: RunFolder
    pool: WorkerPool
    progress: Progress
    inputs: Inputs = field(default_factory=dict)  # digests of the code and data known beforehand
    device: str = "auto"
    checkpoint_every: float = 120  # seconds
    checkpoints: Path | None = None  # a folder for checkpoints, in place of the run folder's own
    tensorboard: bool = False
    settled: Collection[str] = ()  # the keys of failed trials that must not be tried again
    _shown_errors: set[str] = field(default_factory=set)
    # The keys of trials run before being requested.
    _ran_ahead: set[str] = field(default_factory=set)
    # The batch's trials that have not ended.
    _awaited: dict[str, Record] = field(default_factory=dict)
    _activity: Activity = field(default_factory=Activity)

    def run(self, trials: Sequence[Trial], ahead: Sequence[Trial] = ()) -> list[Record]:
        """Run those of the trials that aren't stored yet, and return all their records in order.

        A stored failure is tried again, unless it is in `settled`. `ahead` lists trials that the
        study may ask for next. Workers that would be idle run those, in pairs, since a confirmation
        needs both sides of a seed.
        """
        keys = [trial.spec.key for trial in trials]

        missing = {
            key: trial.spec
            for key, trial in zip(keys, trials, strict=True)
            if not self._is_stored(key)
        }
        asked = [
            Record(key, trial.labels, reused=key not in missing and key not in self._ran_ahead)
            for key, trial in zip(keys, trials, strict=True)
        ]
        self.folder.note_trials(asked)
        reused = sum(each.reused for each in asked)
        early = sum(key in self._ran_ahead and key not in missing for key in keys)
        self.progress.count(asked=len(asked), reused=reused, finished=early)
        self._ran_ahead -= set(keys)
        self._awaited = {each.key: each for each in asked if each.key in missing}
        for each in asked:
            if each.key not in missing:
                self.progress.note_ended(self.folder.with_outcome(each))
        if missing:
            missing |= self._for_idle_workers(ahead, self.pool.width - len(missing))
        logs = {}
        if self.tensorboard:
            logs = {each.key: log_folder(self.folder.path, each.key, each.labels) for each in asked}
        with self._activity.watching():
            self._restore_parents(missing.values())
            self._run_missing(missing, logs if self.pool.shares_disk else {})
        records = [self.folder.with_outcome(each) for each in asked]
        for record in records:
            if record.key in logs and record.measures.curve:
                shutil.rmtree(logs[record.key], ignore_errors=True)  # what it wrote on its way
                with self.folder.saving():
                    write_curves(logs[record.key], record.labels.steps, record.measures)
        return records

    def _restore_parents(self, specs: Iterable[Spec]) -> None:
        """Rerun the trials that these specs continue, where their saved state was deleted."""
        lost = {
            spec.parent.key: spec.parent
            for spec in specs
            if spec.parent and not all(self.folder.file(name).exists() for name in spec.needs)
        }
        if lost:
            self._restore_parents(lost.values())
            self._ran_ahead |= lost.keys()  # This keeps them out of the progress count.
            self._run_missing(lost, {})
            self._ran_ahead -= lost.keys()

    def _for_idle_workers(self, ahead: Sequence[Trial], idle: int) -> dict[str, Spec]:
        """Choose an even number, at most `idle`, of the trials in `ahead` that have never run."""
        new = (each.spec for each in ahead if self.folder.outcome(each.spec.key) == Outcome())
        specs = {spec.key: spec for spec in itertools.islice(new, max(0, idle - idle % 2))}
        self._ran_ahead |= specs.keys()
        return specs

    def _is_stored(self, key: str) -> bool:
        """Tell whether a trial needn't run, since it is stored intact or has failed for good."""
        outcome = self.folder.outcome(key)
        if outcome.measures is None:
            return outcome.error is not None and key in self.settled
        if not (is_intact := self.folder.has_intact_files(key)):
            logger.warning("A file of the trial %s is damaged, so it is run again.", key)
        return is_intact

    def _run_missing(self, specs: Mapping[str, Spec], logs: Mapping[str, Path]) -> None:
        """Run and store these trials, retrying failures. `logs` has their TensorBoard folders."""
        waiting, left = deque(specs), len(specs)
        failures: Counter[str] = Counter()
        while left:
            while waiting and self.pool.has_room():
                key = waiting.popleft()
                self.pool.submit(key, specs[key], self._workspace(key, specs[key], logs.get(key)))
            for key, outcome in self.pool.poll().items():
                self._activity.end(key, has_failed=outcome.error is not None)
                failures[key] += outcome.error is not None
                if outcome.error and failures[key] < specs[key].attempts:
                    waiting.appendleft(key)
                else:
                    self._finish(key, specs[key], outcome)
                    left -= 1
            self.progress.update(self._activity.partly_done())

    def _workspace(self, key: str, spec: Spec, logs: Path | None) -> Workspace:
        return Workspace(
            device=self.device,
            files={name: self.folder.read(name) for name in spec.needs},
            inputs=self.inputs,
            checkpoint=self._checkpoint(key),
            checkpoint_every=self.checkpoint_every,
            tensorboard=logs,
            report=functools.partial(self._report, key, spec.quiet_seconds),
        )

    def _report(self, key: str, quiet_seconds: float, status: Status) -> None:
        self._activity.note(key, quiet_seconds, status.share)
        self.progress.note_status(status)
        self.progress.update(self._activity.partly_done())

    def _checkpoint(self, key: str) -> Path | None:
        """Return the path of a trial's checkpoint, or None if the workers have nowhere to write."""
        default = self.folder.path / "checkpoints" if self.pool.shares_disk else None
        folder = self.checkpoints or default
        return folder.absolute() / f"{key}.safetensors" if folder else None

    def _finish(self, key: str, spec: Spec, outcome: Outcome) -> None:
        """Store a trial's outcome, delete its checkpoint if it succeeded, and report progress."""
        self.folder.store(key, spec, outcome)
        if outcome.measures is not None and (checkpoint := self._checkpoint(key)):
            with contextlib.suppress(OSError):  # A checkpoint that stays is never read again.
                checkpoint.unlink()
        self.progress.count(finished=key not in self._ran_ahead)
        if key in self._awaited:
            self.progress.note_ended(self.folder.with_outcome(self._awaited.pop(key)))
        if outcome.error and (cause := cause_of(outcome.error)) not in self._shown_errors:
            self._shown_errors.add(cause)
            logger.warning("Trial %s failed, and has no score:\n%s", key, outcome.error.rstrip())
