"""The ledger holds what must outlast a run of a study, since each run rewrites `plan.jsonl`."""

import dataclasses
import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from longstride.errors import InputError
from longstride.runtime.folder import RunFolder

FILE_NAME = "ledger.json"
_CONFIRMING = ("confirm", "baseline")


@dataclass(frozen=True)
class Ledger:
    attempts: dict[str, int] = field(default_factory=dict)  # each confirmation's number
    clock: dict[str, int] = field(default_factory=dict)  # what a time limit decided
    failures: list[str] = field(default_factory=list)  # trials that stay failed


def read_ledger(folder: RunFolder) -> Ledger:
    if not (path := folder.path / FILE_NAME).exists():
        return Ledger()
    try:
        return TypeAdapter(Ledger).validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Delete it, and run the command again.") from error


def write_ledger(folder: RunFolder, ledger: Ledger) -> None:
    folder.write(FILE_NAME, json.dumps(dataclasses.asdict(ledger), indent=2))


def note_attempt(folder: RunFolder, first_seed: int, seeds: object) -> int:
    """Record a confirmation and return its number in the folder. A repeat keeps its number."""
    ledger = read_ledger(folder)
    number = ledger.attempts.setdefault(_name(first_seed, seeds), len(ledger.attempts) + 1)
    write_ledger(folder, ledger)
    return number


def attempt_number(folder: RunFolder, first_seed: int, seeds: object) -> int:
    attempts = read_ledger(folder).attempts
    return attempts.get(_name(first_seed, seeds), max(attempts.values(), default=1))


def settle_failures(folder: RunFolder) -> list[str]:
    """Record and return the failed trials that a search's choice or verdict has ever rested on.

    If one of them succeeded on a later try, the replay would take another way from there.
    """
    settled = read_ledger(folder).failures
    try:
        decisions, asked = folder.decisions(), folder.asked()
    except InputError:  # a damaged plan is about to be written anew
        return settled
    if decisions.winner is None and decisions.variant is None:
        return settled
    used = [e.key for e in asked if decisions.finished or e.labels.role not in _CONFIRMING]
    if new := [key for key in folder.failed(used) if key not in settled]:
        settled += new
        write_ledger(folder, dataclasses.replace(read_ledger(folder), failures=settled))
    return settled


def _name(first_seed: int, seeds: object) -> str:
    return f"{seeds} from {first_seed}"
