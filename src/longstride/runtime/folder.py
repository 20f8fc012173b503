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
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from longstride.errors import InputError, StudyError
from longstride.inputs import check_format
from longstride.runtime.files import LOCK, UNFINISHED, write_atomically
from longstride.runtime.record import Decisions, Labels, Measures, Record
from longstride.runtime.trial import Outcome, Spec
from longstride.staleness import LONGSTRIDE, Inputs

FORMAT = 3
HEADER = "study.json"
_PLAN = "plan.jsonl"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """The settings that identify a study. More seeds or a larger budget don't change them."""

    fixed: dict[str, Any]  # must stay as it is
    parts: dict[str, Any]  # each must stay as it is, but a study may grow more of them


@dataclass(frozen=True)
class Header:
    kind: str
    study: dict[str, Any]  # its settings, as given
    identity: Identity
    details: dict[str, Any]  # from a kind of study's plan to its own result and page
    versions: dict[str, str]
    earlier: tuple[str, ...] = ()  # what had changed when trials were reused unchecked
    format: int = FORMAT

    @property
    def subject(self) -> str:
        return self.details["subject"]


@dataclass(frozen=True)
class StoredTrial:
    spec: dict[str, Any]
    result: Measures | None
    error: str | None
    files: dict[str, int] = field(default_factory=dict)  # each one's checksum, by its ending
    inputs: Inputs = field(default_factory=dict)


_HEADER_TYPE, _DECISIONS_TYPE = TypeAdapter(Header), TypeAdapter(Decisions)
_RECORD_TYPE, _TRIAL_TYPE = TypeAdapter(Record), TypeAdapter(StoredTrial)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def is_unused(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        is_empty = all(f.name == LOCK or f.suffix == UNFINISHED for f in self.path.iterdir())
        return is_empty or self.has_lost_header()

    def has_lost_header(self) -> bool:
        """Tell whether this is a run folder without `study.json`, as after that was damaged."""
        plan = self.path / _PLAN
        is_ours = plan.is_file() and ((self.path / "trials").is_dir() or not plan.stat().st_size)
        return is_ours and not (self.path / HEADER).exists()

    def header(self) -> Header:
        path = self.path / HEADER
        if not path.is_file():
            state = f"has no {HEADER}" if self.path.is_dir() else "is not a folder"
            raise InputError(f"{self.path} {state}, so it holds no Longstride study.")
        try:
            content = json.loads(_read(path) or b"")
            check_format(content["format"], FORMAT, path)
            header = _HEADER_TYPE.validate_python(content)
            if not isinstance(header.subject, str):
                raise TypeError(header.subject)
            return header
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path} is damaged, or was not written by Longstride. If this is a run folder, "
                "delete that file and run the study's command again, which reuses its trials."
            ) from error

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Report any OSError as a failed write to this folder, so wrap nothing else in it."""
        try:
            yield
        except OSError as error:
            raise StudyError(
                f"Can't write to {self.path}: {error.strerror or error}. Finished trials are "
                "intact, and the same command goes on from them."
            ) from error

    def write(self, name: str, content: str | bytes) -> None:
        with self.saving():
            write_atomically(self.path / name, content)

    def begin(self, header: Header) -> None:
        """Start a study, or start replaying it over the trials that are here."""
        with self.saving():
            for folder in ("trials", "checkpoints"):
                for leftover in (self.path / folder).glob(f".*{UNFINISHED}"):
                    leftover.unlink(missing_ok=True)
        self.write(_PLAN, "")
        self.write(HEADER, json.dumps(dataclasses.asdict(header), indent=2))

    def note_trials(self, asked: Iterable[Record]) -> None:
        self._extend_plan(
            {"trial": each.key, "reused": each.reused, **_stated(each.labels)} for each in asked
        )

    def note_decisions(self, decisions: Decisions) -> None:
        self._extend_plan([_stated(decisions)])

    def decisions(self) -> Decisions:
        with self._reading_plan() as lines:
            noted = {k: v for line in lines if "trial" not in line for k, v in line.items()}
            Decisions(**noted)  # which refuses unknown names
            return _DECISIONS_TYPE.validate_python(noted)

    def asked(self) -> list[Record]:
        """Return the trials that the study has asked for, in order and without their outcomes."""
        with self._reading_plan() as lines:
            asked = [
                Record(key=line.pop("trial"), reused=line.pop("reused"), labels=Labels(**line))
                for line in lines
                if "trial" in line
            ]
            for each in asked:
                _RECORD_TYPE.validate_python(vars(each) | {"labels": vars(each.labels)})
            return asked

    def records(self) -> list[Record]:
        return [self.with_outcome(each) for each in self.asked()]

    def with_outcome(self, record: Record) -> Record:
        outcome = self.outcome(record.key)
        if outcome.measures is None:
            return dataclasses.replace(record, error=outcome.error)
        return dataclasses.replace(record, is_finished=True, measures=outcome.measures)

    def outcome(self, key: str) -> Outcome:
        """Return a trial's outcome without its files. It is empty if the trial has not run."""
        if trial := self._trial(key):
            return Outcome(trial.result, error=trial.error)
        if (path := self.file(f"{key}.json")).exists():
            logger.warning("%s is damaged. The study's command runs that trial again.", path)
        return Outcome()

    def failed(self, keys: Iterable[str]) -> list[str]:
        return [key for key in dict.fromkeys(keys) if (trial := self._trial(key)) and trial.error]

    def trial(self, key: str) -> StoredTrial:
        if trial := self._trial(key):
            return trial
        raise self._lacking(f"{key}.json")

    def recorded_inputs(self) -> set[tuple[str, str]]:
        """Gather the inputs of all finished trials, also those that are no longer asked for."""
        trials = (self._trial(path.stem) for path in (self.path / "trials").glob("*.json"))
        # A trial of format 1 has none, and is met here only if its study.json is lost.
        inputs = (each.inputs or {LONGSTRIDE: ""} for each in trials if each and each.result)
        return {pair for each in inputs for pair in each.items()}

    def has_intact_files(self, key: str) -> bool:
        """Tell whether a trial's files match their checksums. Deleted weights are no damage."""
        checksums = self.trial(key).files.items()
        contents = ((_read(self.file(f"{key}.{ending}")), each) for ending, each in checksums)
        return all(content is None or zlib.crc32(content) == each for content, each in contents)

    def store(self, key: str, spec: Spec, outcome: Outcome) -> None:
        for ending, content in outcome.files.items():
            self.write(f"trials/{key}.{ending}", content)
        # This comes last, since it is what makes the trial count as finished.
        result = None if outcome.measures is None else _stated(outcome.measures)
        stored = {
            "spec": spec.stored(),
            "inputs": outcome.inputs,
            "result": result,
            "error": outcome.error,
            "files": {ending: zlib.crc32(each) for ending, each in outcome.files.items()},
        }
        self.write(f"trials/{key}.json", json.dumps(stored | {"checksum": _checksum(key, stored)}))

    def discard(self, names: Iterable[str]) -> None:
        """Delete files of trials that are no longer needed, which leaves the trials finished."""
        with self.saving():
            for name in names:
                self.file(name).unlink(missing_ok=True)

    def file(self, name: str) -> Path:
        return self.path / "trials" / Path(name).name

    def read(self, name: str) -> bytes:
        """Read a trial's weights or traces, and refuse a missing or damaged file."""
        key, _, ending = name.partition(".")
        trial, content = self._trial(key), _read(self.file(name))
        if trial is None or content is None:
            raise self._lacking(name)
        if ending in trial.files and zlib.crc32(content) != trial.files[ending]:
            raise self._lacking(name)
        return content

    def _trial(self, key: str) -> StoredTrial | None:
        text = _read(self.file(f"{key}.json"))
        return None if text is None else _parse_trial(key, text)

    def _lacking(self, name: str) -> InputError:
        path = self.file(name)
        if path.exists():
            return InputError(f"{path} is damaged. The study's command runs that trial again.")
        own = self.file(f"{name.partition('.')[0]}.json")
        return InputError(
            f"{path} is missing. Delete {own}, and the study's command runs that trial again."
        )

    def _extend_plan(self, lines: Iterable[dict[str, Any]]) -> None:
        with self.saving(), (self.path / _PLAN).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    @contextlib.contextmanager
    def _reading_plan(self) -> Iterator[list[dict[str, Any]]]:
        path = self.path / _PLAN
        lines = (_read(path) or b"").split(b"\n")[:-1]  # the last is empty, or being written
        try:
            yield [json.loads(line) for line in lines]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged. Delete it and run the study's command again, which writes "
                "it anew from the stored trials."
            ) from error


@dataclass(frozen=True)
class Run:
    """All that a run folder holds at one moment."""

    folder: RunFolder
    header: Header
    decisions: Decisions
    records: list[Record]


def open_run(path: Path) -> Run:
    folder = RunFolder(path)
    header, decisions, records = folder.header(), folder.decisions(), folder.records()
    if any(record.status == "pending" for record in records):  # it may have been lost or damaged
        decisions = dataclasses.replace(decisions, finished=False)
    return Run(folder, header, decisions, records)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _stated(values: Labels | Measures | Decisions) -> dict[str, Any]:
    """Return the fields as plain data, without those that are at their defaults."""
    defaults = {field.name: field.default for field in dataclasses.fields(values)}
    return {k: v for k, v in dataclasses.asdict(values).items() if v != defaults[k]}


def _parse_trial(key: str, text: bytes) -> StoredTrial | None:
    """Parse a trial's file, or return None if it is damaged. Format 1 may lack the checksum."""
    try:
        content = json.loads(text)
        stated = content.pop("checksum", None)
        Measures(**content["result"] or {})  # which refuses unknown names
        trial = _TRIAL_TYPE.validate_python(content)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    has_outcome = bool(content["result"]) != bool((trial.error or "").strip())
    return trial if has_outcome and stated in (None, _checksum(key, content)) else None


def _checksum(key: str, content: dict[str, Any]) -> int:
    """Checksum a trial with its key, so that one trial's file can't pass for another's."""
    return zlib.crc32(json.dumps([key, content]).encode())
