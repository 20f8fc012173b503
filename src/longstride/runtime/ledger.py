"""Read and write `ledger.json`, the facts that a resumed study can't derive from its trials.

They can't go in `plan.jsonl`, which is written anew whenever the study's command runs. A
confirmation is the test of a study's winner against the baseline on fresh seeds. Each different
confirmation in one folder is another attempt, and later attempts must meet a stricter test.
"""

import dataclasses
import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from longstride.errors import InputError
from longstride.runtime.folder import RunFolder

FILE_NAME = "ledger.json"
_CONFIRMING = ("confirm", "baseline")  # the roles of a confirmation's trials


@dataclass(frozen=True)
class Ledger:
    """The contents of `ledger.json`."""

    attempts: dict[str, int] = field(default_factory=dict)  # each confirmation's attempt number
    clock: dict[str, int] = field(default_factory=dict)  # what was decided from a time limit
    failures: list[str] = field(default_factory=list)  # the keys of failed trials not to retry


def read_ledger(folder: RunFolder) -> Ledger:
    """Read the folder's ledger, which is empty if it has not been written yet."""
    if not (path := folder.path / FILE_NAME).exists():
        return Ledger()
    try:
        return TypeAdapter(Ledger).validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Delete it, and run the command again.") from error


def write_ledger(folder: RunFolder, ledger: Ledger) -> None:
    folder.write(FILE_NAME, json.dumps(dataclasses.asdict(ledger), indent=2))


def note_attempt(folder: RunFolder, first_seed: int, seeds: object) -> int:
    """Record a confirmation in the ledger, and return its attempt number, counted from 1.

    A confirmation is identified by its first seed and by `seeds`, which describes how many it uses.
    Repeating a confirmation gives the number that it had before.
    """
    ledger = read_ledger(folder)
    number = ledger.attempts.setdefault(_attempt_key(first_seed, seeds), len(ledger.attempts) + 1)
    write_ledger(folder, ledger)
    return number


def attempt_number(folder: RunFolder, first_seed: int, seeds: object) -> int:
    """Look up a confirmation's attempt number. One that is not recorded gets the latest number."""
    attempts = read_ledger(folder).attempts
    return attempts.get(_attempt_key(first_seed, seeds), max(attempts.values(), default=1))


def settle_failures(folder: RunFolder) -> list[str]:
    """Mark as permanent the failed trials that a study's decisions rest on, and return their keys.

    Once a study has chosen its winner, the trials that failed before the choice are not tried
    again, and the same holds for a finished confirmation. If such a trial succeeded later, the
    resumed study could decide differently. The result includes the keys that were marked earlier.
    """
    settled = read_ledger(folder).failures
    try:
        decisions, asked = folder.decisions(), folder.asked()
    except InputError:  # A damaged plan is about to be written anew.
        return settled
    if decisions.winner is None and decisions.variant is None:
        return settled
    used = [e.key for e in asked if decisions.finished or e.labels.role not in _CONFIRMING]
    if new := [key for key in folder.failed(used) if key not in settled]:
        settled += new
        write_ledger(folder, dataclasses.replace(read_ledger(folder), failures=settled))
    return settled


def _attempt_key(first_seed: int, seeds: object) -> str:
    return f"{seeds} from {first_seed}"
