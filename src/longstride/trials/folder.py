"""The run folder, which is a study's only database.

study.json    the format version, what the study is, and the library versions
plan.jsonl    the trials asked for, in order and with their roles, and what the study decided
ledger.json   what must outlast a replay of the plan: see ledger.py
trials/       KEY.json for each trial, named by the hash of its spec, beside its other files
checkpoints/  where each long trial that has not finished has got to
"""

import contextlib
import dataclasses
import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter

from longstride.errors import InputError, StudyError
from longstride.evidence.findings import Evidence
from longstride.inputs import check_format
from longstride.trials.decisions import Decisions
from longstride.trials.record import Labels, Measures, Record
from longstride.trials.spec import Outcome, Spec

FORMAT = 1
HEADER = "study.json"
_PLAN = "plan.jsonl"
_LOCK = ".lock"
_UNFINISHED = ".part"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """What makes a study the one it is. More seeds or a larger budget are no part of it."""

    fixed: dict[str, Any]  # must stay as it is
    parts: dict[str, Any]  # each must stay as it is, but a study may grow more of them
    evidence: Evidence | None = None  # which the first release's folders lack


@dataclass(frozen=True)
class Header:
    kind: str
    study: dict[str, Any]  # its settings, as given
    identity: Identity
    details: dict[str, Any]  # from a kind of study's plan to its own result and page
    versions: dict[str, str]
    earlier: tuple[str, ...] = ()  # other code that some of the trials were run with

    @property
    def subject(self) -> str:
        return self.details["subject"]


_HEADER_TYPE, _DECISIONS_TYPE = TypeAdapter(Header), TypeAdapter(Decisions)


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

    def header(self) -> Header:
        path = self.path / HEADER
        if not path.is_file():
            state = f"has no {HEADER}" if self.path.is_dir() else "is not a folder"
            raise InputError(f"{self.path} {state}, so it holds no Longstride study.")
        try:
            content = json.loads(path.read_bytes())
            check_format(content["format"], FORMAT, path)
            return _HEADER_TYPE.validate_python(content)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged, or was not written by Longstride.") from error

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

    def begin(self, header: Header) -> None:
        """Start a study, or start replaying it over the trials that are here."""
        for folder in ("trials", "checkpoints"):
            for leftover in (self.path / folder).glob(f".*{_UNFINISHED}"):
                leftover.unlink(missing_ok=True)
        (self.path / _PLAN).unlink(missing_ok=True)
        content = {"format": FORMAT, **dataclasses.asdict(header)}
        write_atomically(self.path / HEADER, json.dumps(content, indent=2))

    def note_trials(self, asked: Iterable[Record]) -> None:
        self._extend_plan(
            {"trial": each.key, "reused": each.reused, **_stated(each.labels)} for each in asked
        )

    def note_decisions(self, decisions: Decisions) -> None:
        self._extend_plan([_stated(decisions)])

    def decisions(self) -> Decisions:
        noted = [line for line in self._plan() if "trial" not in line]
        return _DECISIONS_TYPE.validate_python({k: v for line in noted for k, v in line.items()})

    def asked(self) -> list[Record]:
        """The trials that the study has asked for, in order and without their outcomes."""
        return [
            Record(key=line.pop("trial"), reused=line.pop("reused"), labels=Labels(**line))
            for line in self._plan()
            if "trial" in line
        ]

    def records(self) -> list[Record]:
        return [self.with_outcome(each) for each in self.asked()]

    def with_outcome(self, record: Record) -> Record:
        outcome = self.outcome(record.key)
        if outcome.measures is None:
            return dataclasses.replace(record, error=outcome.error)
        return dataclasses.replace(record, is_finished=True, measures=outcome.measures)

    def outcome(self, key: str) -> Outcome:
        """Without its files. It has neither measures nor an error if the trial has not run."""
        path = self.file(f"{key}.json")
        try:
            content = json.loads(path.read_bytes())
            measures = None if content["result"] is None else Measures(**content["result"])
            return Outcome(measures, error=content["error"])
        except FileNotFoundError:
            return Outcome()
        except (ValueError, TypeError, KeyError):  # a power cut can leave a renamed file empty
            logger.warning("%s is damaged, so its trial counts as not run.", path)
            return Outcome()

    def stored_spec(self, key: str) -> dict[str, Any]:
        return json.loads(self.file(f"{key}.json").read_bytes())["spec"]

    def stored_seeds(self) -> Iterator[int]:
        """Of all trials, also those that the study no longer asks for."""
        for path in (self.path / "trials").glob("*.json"):
            with contextlib.suppress(ValueError, TypeError, KeyError):  # `outcome` reports damage
                yield self.stored_spec(path.stem)["seed"]

    def store(self, key: str, spec: Spec, outcome: Outcome) -> None:
        for ending, content in outcome.files.items():
            write_atomically(self.file(f"{key}.{ending}"), content)
        # This comes last, since it is what makes the trial count as finished.
        result = None if outcome.measures is None else _stated(outcome.measures)
        stored = {"spec": spec.stored(), "result": result, "error": outcome.error}
        write_atomically(self.file(f"{key}.json"), json.dumps(stored))

    def file(self, name: str) -> Path:
        return self.path / "trials" / Path(name).name

    def _extend_plan(self, lines: Iterable[dict[str, Any]]) -> None:
        with (self.path / _PLAN).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    def _plan(self) -> list[dict[str, Any]]:
        path = self.path / _PLAN
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        return [json.loads(line) for line in lines[:-1]]  # the last is empty, or being written


@dataclass(frozen=True)
class Run:
    """All that a run folder holds at one moment."""

    folder: RunFolder
    header: Header
    decisions: Decisions
    records: list[Record]


def open_run(path: Path) -> Run:
    folder = RunFolder(path)
    return Run(folder, folder.header(), folder.decisions(), folder.records())


def _stated(values: Labels | Measures | Decisions) -> dict[str, Any]:
    """As plain data, without the fields that are at their defaults."""
    defaults = {field.name: field.default for field in dataclasses.fields(values)}
    return {k: v for k, v in dataclasses.asdict(values).items() if v != defaults[k]}
