"""Get the records of trials: from the run folder where they are stored, or else from a pool."""

import concurrent.futures
import logging
import shutil
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from longstride.trials.folder import RunFolder
from longstride.trials.pools import Pool
from longstride.trials.progress import Progress
from longstride.trials.record import Record, cause_of
from longstride.trials.spec import Outcome, Spec, Trial, Workspace
from longstride.trials.tensorboard import log_folder, write_points

logger = logging.getLogger(__name__)


@dataclass
class Runner:
    folder: RunFolder
    pool: Pool
    progress: Progress
    device: str = "auto"
    checkpoint_every: float = 120
    checkpoints: Path | None = None
    tensorboard: bool = False
    _shown_errors: set[str] = field(default_factory=set)

    def run(self, trials: Sequence[Trial]) -> list[Record]:
        """The records of the trials, in their order. A trial that failed before is run again."""
        keys = [trial.spec.key for trial in trials]
        missing = {
            key: trial.spec
            for key, trial in zip(keys, trials, strict=True)
            if self.folder.outcome(key).measures is None
        }
        asked = [
            Record(key, trial.labels, reused=key not in missing)
            for key, trial in zip(keys, trials, strict=True)
        ]
        self.folder.note_trials(asked)
        self.progress.count(reused=len(asked) - len(missing))
        logs = {}
        if self.tensorboard:
            logs = {each.key: log_folder(self.folder.path, each.key, each.labels) for each in asked}
        self._run_missing(missing, logs if self.pool.shares_disk else {})
        records = [self.folder.with_outcome(each) for each in asked]
        for record in records:
            if record.key in logs and (curve := record.measures.curve):
                shutil.rmtree(logs[record.key], ignore_errors=True)  # what it wrote on its way
                shares = record.measures.macro_curve
                write_points(logs[record.key], record.labels.steps, curve, shares)
        return records

    def _run_missing(self, specs: Mapping[str, Spec], logs: Mapping[str, Path]) -> None:
        waiting = deque(specs)
        running: dict[concurrent.futures.Future[Outcome], str] = {}
        attempts: Counter[str] = Counter()
        while waiting or running:
            while waiting and len(running) < self.pool.capacity():
                key = waiting.popleft()
                attempts[key] += 1
                workspace = self._workspace(key, specs[key], logs.get(key))
                running[self.pool.submit(specs[key], workspace)] = key
            done, _ = concurrent.futures.wait(running, 0.5, concurrent.futures.FIRST_COMPLETED)
            for future in done:
                key = running.pop(future)
                outcome = _outcome(future)
                if outcome.error and attempts[key] < specs[key].attempts:
                    waiting.appendleft(key)
                else:
                    self._finish(key, specs[key], outcome)
            self.progress.update(self.pool.poll())

    def _workspace(self, key: str, spec: Spec, logs: Path | None) -> Workspace:
        return Workspace(
            device=self.device,
            inputs={name: self.folder.file(name).read_bytes() for name in spec.inputs},
            checkpoint=self._checkpoint(key),
            checkpoint_every=self.checkpoint_every,
            tensorboard=logs,
            report=self.progress.update if self.pool.shares_disk else None,
        )

    def _checkpoint(self, key: str) -> Path | None:
        own = self.folder.path / "checkpoints" if self.pool.shares_disk else None
        folder = self.checkpoints or own
        return folder.absolute() / f"{key}.safetensors" if folder else None

    def _finish(self, key: str, spec: Spec, outcome: Outcome) -> None:
        self.folder.store(key, spec, outcome)
        if outcome.measures is not None and (checkpoint := self._checkpoint(key)):
            checkpoint.unlink(missing_ok=True)
        self.progress.count(finished=1)
        if outcome.error and (cause := cause_of(outcome.error)) not in self._shown_errors:
            self._shown_errors.add(cause)
            logger.warning("Trial %s failed, and has no score:\n%s", key, outcome.error.rstrip())


def _outcome(future: concurrent.futures.Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        cause = f"{error.__cause__}\n" if error.__cause__ else ""
        reason = " ".join(str(error).split())
        return Outcome(error=f"{cause}The worker died or could not start the trial: {reason}")
