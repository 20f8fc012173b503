"""Get the results of jobs: from the run folder where they are stored, or else from a pool."""

import concurrent.futures
import logging
import shutil
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longstride.errors import StudyError
from longstride.runs.folder import Entry, RunFolder
from longstride.runs.job import Job, Outcome, Workspace
from longstride.runs.pools import Pool
from longstride.runs.progress import Progress
from longstride.runs.tensorboard import log_folder, write_points

Request = tuple[Job, Mapping[str, Any]]  # a job, and the labels that say what it is to the study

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

    def run(self, requests: Sequence[Request]) -> list[Entry]:
        """The entries of the requests, in their order. A trial that failed before is run again."""
        keys = [job.key for job, _ in requests]
        missing = {
            key: job
            for key, (job, _) in zip(keys, requests, strict=True)
            if self.folder.record(key).get("result") is None
        }
        lines = [
            {"trial": key, "reused": key not in missing, **labels}
            for key, (_, labels) in zip(keys, requests, strict=True)
        ]
        self.folder.extend_plan(lines)
        self.progress.count(reused=len(keys) - len(missing))
        logs = {
            line["trial"]: log_folder(self.folder.path, line) for line in lines if self.tensorboard
        }
        self._run_missing(missing, logs if self.pool.shares_disk else {})
        entries = [self.folder.entry(line["trial"], line) for line in lines]
        for entry in entries:
            if entry.key in logs and (curve := entry.get("curve")):
                shutil.rmtree(logs[entry.key], ignore_errors=True)  # what it wrote on its way
                write_points(
                    logs[entry.key], entry.labels["steps"], curve, entry.get("macro_curve")
                )
        return entries

    def decide(self, **decisions: Any) -> None:
        self.folder.extend_plan([decisions])

    def _run_missing(self, jobs: Mapping[str, Job], logs: Mapping[str, Path]) -> None:
        waiting = deque(jobs)
        running: dict[concurrent.futures.Future[Outcome], str] = {}
        attempts: Counter[str] = Counter()
        while waiting or running:
            while waiting and len(running) < self.pool.capacity():
                key = waiting.popleft()
                attempts[key] += 1
                workspace = self._workspace(key, jobs[key], logs.get(key))
                running[self.pool.submit(jobs[key], workspace)] = key
            done, _ = concurrent.futures.wait(running, 0.5, concurrent.futures.FIRST_COMPLETED)
            for future in done:
                key = running.pop(future)
                outcome = _outcome(future)
                if outcome.error and attempts[key] < jobs[key].attempts:
                    waiting.appendleft(key)
                else:
                    self._finish(key, jobs[key], outcome)
            self.progress.update(self.pool.poll())

    def _workspace(self, key: str, job: Job, logs: Path | None) -> Workspace:
        return Workspace(
            device=self.device,
            inputs={name: self.folder.file(name).read_bytes() for name in job.inputs},
            checkpoint=self._checkpoint(key),
            checkpoint_every=self.checkpoint_every,
            tensorboard=logs,
            report=self.progress.update if self.pool.shares_disk else None,
        )

    def _checkpoint(self, key: str) -> Path | None:
        own = self.folder.path / "checkpoints" if self.pool.shares_disk else None
        folder = self.checkpoints or own
        return folder.absolute() / f"{key}.safetensors" if folder else None

    def _finish(self, key: str, job: Job, outcome: Outcome) -> None:
        self.folder.store(key, job.spec(), outcome)
        if outcome.result is not None and (checkpoint := self._checkpoint(key)):
            checkpoint.unlink(missing_ok=True)
        self.progress.count(finished=1)
        if outcome.error and (cause := last_line(outcome.error)) not in self._shown_errors:
            self._shown_errors.add(cause)
            logger.warning("Trial %s failed, and has no score:\n%s", key, outcome.error.rstrip())


def stop_if_all_failed(entries: Sequence[Entry]) -> None:
    if entries and all(entry.error for entry in entries):
        raise StudyError(f"Every run failed: {last_line(entries[0].error or '')}")


def last_line(error: str) -> str:
    return error.strip().splitlines()[-1]


def _outcome(future: concurrent.futures.Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        cause = f"{error.__cause__}\n" if error.__cause__ else ""
        reason = " ".join(str(error).split())
        return Outcome(error=f"{cause}The worker died or could not start the trial: {reason}")
