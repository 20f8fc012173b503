"""Read and write the run folder, which is a study's only database.

    study.json    the header: the format version, the study's settings and the library versions
    plan.jsonl    the trials that the study asked for, in order, and the decisions that it made
    ledger.json   the few facts that a resumed study can't work out again: see ledger.py
    trials/       KEY.json for each trial, where KEY is the hash of its spec, and its other files
    checkpoints/  the latest checkpoint of each long trial that has not finished

A study resumes by replaying: it starts from the top, writes `plan.jsonl` anew, and gets the trials
that are already stored without running them. docs/formats.md describes each file.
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
    """The settings that tell whether two commands are the same study, and may share a folder.

    The number of seeds and the budget are not among them, so raising those extends a study.
    """

    fixed: dict[str, Any]  # the settings that must not change
    parts: dict[str, Any]  # named parts, such as variants, which may be added but not changed


@dataclass(frozen=True)
class Header:
    """The contents of `study.json`, which says what study a run folder holds."""

    kind: str  # the command, such as "tune"
    study: dict[str, Any]  # the study's settings, as the user gave them
    identity: Identity
    details: dict[str, Any]  # what the study's result and report need to know beside the trials
    versions: dict[str, str]  # the versions of Python and the libraries
    earlier: tuple[str, ...] = ()  # what had changed when --unchecked reused stale trials
    format: int = FORMAT

    @property
    def subject(self) -> str:
        """What the study is about, in words such as "ppo on CartPole-v1"."""
        return self.details["subject"]


@dataclass(frozen=True)
class StoredTrial:
    """The contents of a trial's JSON file, which has either a result or an error."""

    spec: dict[str, Any]
    result: Measures | None
    error: str | None
    files: dict[str, int] = field(default_factory=dict)  # the CRC-32 of each other file, by suffix
    inputs: Inputs = field(default_factory=dict)


_HEADER_TYPE, _DECISIONS_TYPE = TypeAdapter(Header), TypeAdapter(Decisions)
_RECORD_TYPE, _TRIAL_TYPE = TypeAdapter(Record), TypeAdapter(StoredTrial)


@dataclass(frozen=True)
class RunFolder:
    """A study's folder on disk, with methods to read and write its header, plan and trials."""

    path: Path

    def is_unused(self) -> bool:
        """Tell whether any study may start here: the folder is absent, empty or has no header.

        A folder without a header qualifies only if it is otherwise a run folder.
        """
        if not self.path.is_dir():
            return not self.path.exists()
        is_empty = all(f.name == LOCK or f.suffix == UNFINISHED for f in self.path.iterdir())
        return is_empty or self.has_lost_header()

    def has_lost_header(self) -> bool:
        """Tell whether this is a run folder that lacks `study.json`, as when a user deleted it."""
        plan = self.path / _PLAN
        is_ours = plan.is_file() and ((self.path / "trials").is_dir() or not plan.stat().st_size)
        return is_ours and not (self.path / HEADER).exists()

    def header(self) -> Header:
        """Read `study.json`, or raise an InputError if it is missing, damaged or too new."""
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
        """Turn any OSError in the block into a StudyError that says this folder can't be written.

        The block should therefore do nothing but write to the folder.
        """
        try:
            yield
        except OSError as error:
            raise StudyError(
                f"Can't write to {self.path}: {error.strerror or error}. Finished trials are "
                "intact, and the same command goes on from them."
            ) from error

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file atomically, at the path `name` within the folder."""
        with self.saving():
            write_atomically(self.path / name, content)

    def begin(self, header: Header) -> None:
        """Prepare the folder for a new or resumed study: write the header, and empty the plan.

        Stored trials are kept, and half-written files are deleted.
        """
        with self.saving():
            for folder in ("trials", "checkpoints"):
                for leftover in (self.path / folder).glob(f".*{UNFINISHED}"):
                    leftover.unlink(missing_ok=True)
        self.write(_PLAN, "")
        self.write(HEADER, json.dumps(dataclasses.asdict(header), indent=2))

    def note_trials(self, asked: Iterable[Record]) -> None:
        """Append the key and labels of each requested trial to `plan.jsonl`."""
        self._extend_plan(
            {"trial": each.key, "reused": each.reused, **_without_defaults(each.labels)}
            for each in asked
        )

    def note_decisions(self, decisions: Decisions) -> None:
        """Append the fields of `decisions` that are not at their defaults to `plan.jsonl`."""
        self._extend_plan([_without_defaults(decisions)])

    def decisions(self) -> Decisions:
        """Return all decisions in `plan.jsonl`, merged so that later ones override earlier ones."""
        with self._reading_plan() as lines:
            noted = {k: v for line in lines if "trial" not in line for k, v in line.items()}
            Decisions(**noted)  # This raises for an unknown field, which Pydantic would ignore.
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
        """Return the trials that the study has asked for, in order and with their outcomes."""
        return [self.with_outcome(each) for each in self.asked()]

    def with_outcome(self, record: Record) -> Record:
        """Return a copy of the record with its trial's stored measures or error filled in."""
        outcome = self.outcome(record.key)
        if outcome.measures is None:
            return dataclasses.replace(record, error=outcome.error)
        return dataclasses.replace(record, is_finished=True, measures=outcome.measures)

    def outcome(self, key: str) -> Outcome:
        """Return a trial's stored measures or error, or an empty Outcome if neither can be read."""
        if trial := self._trial(key):
            return Outcome(trial.result, error=trial.error)
        if (path := self.file(f"{key}.json")).exists():
            logger.warning("%s is damaged. The study's command runs that trial again.", path)
        return Outcome()

    def failed(self, keys: Iterable[str]) -> list[str]:
        """Return those of `keys` whose trials are stored with an error, without repeats."""
        return [key for key in dict.fromkeys(keys) if (trial := self._trial(key)) and trial.error]

    def trial(self, key: str) -> StoredTrial:
        """Read a trial's JSON file, or raise an InputError if it is missing or damaged."""
        if trial := self._trial(key):
            return trial
        raise self._missing_or_damaged(f"{key}.json")

    def recorded_inputs(self) -> set[tuple[str, str]]:
        """Return the (name, digest) pairs of the code and data that the stored trials depend on.

        All trials with a result count, including those that the study no longer asks for.
        """
        trials = (self._trial(path.stem) for path in (self.path / "trials").glob("*.json"))
        # A trial of format 1 records no inputs, so it gets a digest that makes it stale. Such a
        # trial gets here only if its folder has lost study.json.
        inputs = (each.inputs or {LONGSTRIDE: ""} for each in trials if each and each.result)
        return {pair for each in inputs for pair in each.items()}

    def has_intact_files(self, key: str) -> bool:
        """Tell whether a trial's files match their checksums. A deleted file counts as intact."""
        for ending, checksum in self.trial(key).files.items():
            content = _read(self.file(f"{key}.{ending}"))
            if content is not None and zlib.crc32(content) != checksum:
                return False
        return True

    def store(self, key: str, spec: Spec, outcome: Outcome) -> None:
        """Write a trial's files, and then its JSON file with the spec and the result or error."""
        for ending, content in outcome.files.items():
            self.write(f"trials/{key}.{ending}", content)
        # The JSON file comes last, since it is what makes the trial count as finished.
        result = None if outcome.measures is None else _without_defaults(outcome.measures)
        stored = {
            "spec": spec.stored(),
            "inputs": outcome.inputs,
            "result": result,
            "error": outcome.error,
            "files": {ending: zlib.crc32(each) for ending, each in outcome.files.items()},
        }
        self.write(f"trials/{key}.json", json.dumps(stored | {"checksum": _checksum(key, stored)}))

    def discard(self, names: Iterable[str]) -> None:
        """Delete the named files under `trials/`. Their trials still count as finished."""
        with self.saving():
            for name in names:
                self.file(name).unlink(missing_ok=True)

    def file(self, name: str) -> Path:
        """Return the path of the file with this name under `trials/`."""
        return self.path / "trials" / Path(name).name

    def read(self, name: str) -> bytes:
        """Read a trial's file, such as its weights. Raise an InputError if missing or damaged."""
        key, _, ending = name.partition(".")
        trial, content = self._trial(key), _read(self.file(name))
        if trial is None or content is None:
            raise self._missing_or_damaged(name)
        if ending in trial.files and zlib.crc32(content) != trial.files[ending]:
            raise self._missing_or_damaged(name)
        return content

    def _trial(self, key: str) -> StoredTrial | None:
        """Read a trial's JSON file, or return None if it is missing or damaged."""
        text = _read(self.file(f"{key}.json"))
        return None if text is None else _parse_trial(key, text)

    def _missing_or_damaged(self, name: str) -> InputError:
        """Return the error for a trial's file that is missing or damaged."""
        path = self.file(name)
        if path.exists():
            return InputError(f"{path} is damaged. The study's command runs that trial again.")
        json_path = self.file(f"{name.partition('.')[0]}.json")
        return InputError(
            f"{path} is missing. Delete {json_path}, and the study's command runs that trial again."
        )

    def _extend_plan(self, lines: Iterable[dict[str, Any]]) -> None:
        with self.saving(), (self.path / _PLAN).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)

    @contextlib.contextmanager
    def _reading_plan(self) -> Iterator[list[dict[str, Any]]]:
        """Give the parsed lines of `plan.jsonl`, and report errors in the block as damage."""
        path = self.path / _PLAN
        lines = (_read(path) or b"").split(b"\n")[:-1]  # The last is empty or half written.
        try:
            yield [json.loads(line) for line in lines]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged. Delete it and run the study's command again, which writes "
                "it anew from the stored trials."
            ) from error


@dataclass(frozen=True)
class StoredStudy:
    """A snapshot of a whole study as its folder holds it: header, decisions and trial records."""

    folder: RunFolder
    header: Header
    decisions: Decisions
    records: list[Record]


def open_run(path: Path) -> StoredStudy:
    """Read the study in the run folder at `path`, whether it has finished or not."""
    folder = RunFolder(path)
    header, decisions, records = folder.header(), folder.decisions(), folder.records()
    if any(record.status == "pending" for record in records):  # A trial's file may be lost.
        decisions = dataclasses.replace(decisions, finished=False)
    return StoredStudy(folder, header, decisions, records)


def _read(path: Path) -> bytes | None:
    """Return a file's bytes, or None if there is no such file."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _without_defaults(values: Labels | Measures | Decisions) -> dict[str, Any]:
    """Return a dataclass's fields as a dictionary, leaving out those at their default values."""
    defaults = {field.name: field.default for field in dataclasses.fields(values)}
    return {k: v for k, v in dataclasses.asdict(values).items() if v != defaults[k]}


def _parse_trial(key: str, text: bytes) -> StoredTrial | None:
    """Parse a trial's file, or return None if it is damaged. Format 1 may lack the checksum."""
    try:
        content = json.loads(text)
        checksum = content.pop("checksum", None)
        Measures(**content["result"] or {})  # This raises for an unknown field.
        trial = _TRIAL_TYPE.validate_python(content)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    has_outcome = bool(content["result"]) != bool((trial.error or "").strip())
    return trial if has_outcome and checksum in (None, _checksum(key, content)) else None


def _checksum(key: str, content: dict[str, Any]) -> int:
    """Return the CRC-32 of a trial's key and content, so that a renamed file fails its check."""
    return zlib.crc32(json.dumps([key, content]).encode())
