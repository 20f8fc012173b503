"""The run folder, which is a study's only database.

study.json    the format version, what the study is, and the library versions
plan.jsonl    the trials asked for, in order and with their roles, and what the study decided
trials/       KEY.json for each trial, named by the hash of its spec, beside its other files
checkpoints/  where each long trial that has not finished has got to
"""

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from longstride.errors import InputError, StudyError
from longstride.inputs import check_format
from longstride.runs.job import Outcome

FORMAT = 1
HEADER = "study.json"
_PLAN = "plan.jsonl"
_LOCK = ".lock"
_UNFINISHED = ".part"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A planned trial. It has a result if it finished, and an error if it failed."""

    key: str
    labels: Mapping[str, Any]
    result: Mapping[str, Any] | None
    error: str | None

    def get(self, name: str) -> Any:
        return None if self.result is None else self.result.get(name)

    @property
    def status(self) -> str:
        if self.result is None:
            return "failed" if self.error else "pending"
        return "no score" if self.result.get("score", 0) is None else "done"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write by rename, so that a crash or a full disk leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}{_UNFINISHED}")
    try:
        unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def is_unused(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        return all(f.name == _LOCK or f.suffix == _UNFINISHED for f in self.path.iterdir())

    def header(self) -> dict[str, Any]:
        path = self.path / HEADER
        if not path.is_file():
            state = f"has no {HEADER}" if self.path.is_dir() else "is not a folder"
            raise InputError(f"{self.path} {state}, so it holds no Longstride study.")
        try:
            header = json.loads(path.read_bytes())
            check_format(header["format"], FORMAT, path)
            header["kind"]
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged, or was not written by Longstride.") from error
        return header

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes from running a study here, at most while this one lives."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is using {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Can't write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StudyError(
                f"Can't write to {self.path}: {error.strerror or error}. Finished trials are "
                "intact, and the same command goes on from them."
            ) from error

    def begin(self, header: Mapping[str, Any]) -> None:
        """Start a study, or start replaying it over the trials that are here."""
        for folder in ("trials", "checkpoints"):
            for leftover in (self.path / folder).glob(f".*{_UNFINISHED}"):
                leftover.unlink(missing_ok=True)
        (self.path / _PLAN).unlink(missing_ok=True)
        write_atomically(self.path / HEADER, json.dumps({"format": FORMAT, **header}, indent=2))

    def extend_plan(self, lines: Iterable[Mapping[str, Any]]) -> None:
        with (self.path / _PLAN).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    def plan(self) -> list[dict[str, Any]]:
        path = self.path / _PLAN
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        return [json.loads(line) for line in lines[:-1]]  # the last is empty, or being written

    def decisions(self) -> dict[str, Any]:
        """What the study has noted beside its trials, such as the winner."""
        return {k: v for line in self.plan() if "trial" not in line for k, v in line.items()}

    def entries(self) -> list[Entry]:
        return [self.entry(line["trial"], line) for line in self.plan() if "trial" in line]

    def entry(self, key: str, labels: Mapping[str, Any]) -> Entry:
        record = self.record(key)
        return Entry(key, labels, record.get("result"), record.get("error"))

    def record(self, key: str) -> dict[str, Any]:
        """A trial's spec with its result or error; nothing if it has not run."""
        path = self.file(f"{key}.json")
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:  # a power cut can leave a renamed file empty
            logger.warning("%s is damaged, so its trial counts as not run.", path)
            return {}

    def store(self, key: str, spec: Mapping[str, Any], outcome: Outcome) -> None:
        for ending, content in outcome.files.items():
            write_atomically(self.file(f"{key}.{ending}"), content)
        # This comes last, since it is what makes the trial count as finished.
        record = {"spec": spec, "result": outcome.result, "error": outcome.error}
        write_atomically(self.file(f"{key}.json"), json.dumps(record))

    def file(self, name: str) -> Path:
        return self.path / "trials" / Path(name).name
