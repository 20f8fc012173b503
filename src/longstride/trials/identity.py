"""Whether a folder holds the study at hand, and which folder a study gets by default."""

import dataclasses
import itertools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from longstride.errors import InputError
from longstride.evidence.findings import Evidence, all_changes, firm_changes, updated
from longstride.fingerprint import digest
from longstride.trials.folder import HEADER, Identity, RunFolder

_MOST_NAMED = 3

logger = logging.getLogger(__name__)


def conflict(folder: RunFolder, identity: Identity) -> str | None:
    """Why the study can't go in this folder, if it can't."""
    if folder.is_unused():
        return None
    if not (folder.path / HEADER).is_file():
        return "is not empty and holds no study" if folder.path.is_dir() else "is not a folder"
    old = folder.header().identity
    new = Identity(**json.loads(json.dumps(dataclasses.asdict(identity))))
    if old.fixed.get("kind") != new.fixed.get("kind"):
        return f"holds another study: a {old.fixed.get('kind')}"
    if shared := old.parts.keys() & new.parts.keys():
        # Parts hold the settings as they were used, so it doesn't matter how they were given.
        old.fixed["settings"] = new.fixed.get("settings")
    changes = list(_changes(old.fixed, new.fixed))
    for name in shared:
        changes += _changes(old.parts[name], new.parts[name])
    # A stage's environments may be run one at a time.
    lost = set() if "stage" in new.fixed else old.parts.keys() - new.parts
    if lost and new.parts.keys() - old.parts:
        changes.append(f"it has {min(lost)}, which this one lacks")
    if changes:
        return f"holds another study: {'; '.join(sorted(set(changes))[:4])}"
    if changed := firm_changes(old.evidence or Evidence(), identity.evidence or Evidence()):
        return f"holds another study: {changed[0]} has changed{_way_on(old)}"
    return None


def doubts(old: Identity, new: Identity) -> list[str]:
    """What the trials of a folder that fits were run with, if it may be out of date."""
    if new.evidence is None:
        return []
    found = [f"what can't be compared with today's ({why})" for why in new.evidence.unknown]
    if old.evidence is None:
        if new.evidence.soft:
            found.append("an earlier Longstride, which did not record your data and packages")
    elif changed := all_changes(old.evidence, new.evidence):
        more = ", ..." if len(changed) > _MOST_NAMED else ""
        found.append(f"other code or data ({', '.join(changed[:_MOST_NAMED])}{more})")
    return found


def carried_on(old: Identity, new: Identity) -> Identity:
    """The identity that a folder has once the study has gone on in it."""
    if old.evidence is None or new.evidence is None:
        return new
    return dataclasses.replace(new, evidence=updated(old.evidence, new.evidence))


def default_name(name: str, identity: Identity) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return f"{slug}-{digest(identity.fixed)[:6]}"


def default_folder(
    name: str, identity: Identity, inside: Mapping[str, Identity] | None = None
) -> RunFolder:
    """A folder under `runs/`, named after the study. After an edit to its code, the next one.

    `inside` has the studies that must fit in its subfolders.
    """
    stem = default_name(name, identity)
    passed_over = ""
    for number in itertools.count(1):
        folder = RunFolder(Path("runs", stem if number == 1 else f"{stem}-{number}"))
        wanted = {
            folder.path / path: each for path, each in {"": identity, **(inside or {})}.items()
        }
        reasons = (
            f"{p} {why}." for p, each in wanted.items() if (why := conflict(RunFolder(p), each))
        )
        if (reason := next(reasons, None)) is None:
            break
        passed_over = reason
    if passed_over and folder.is_unused():
        logger.warning(
            "%s Its trials are not reused; this study goes in %s.", passed_over, folder.path
        )
    return folder


def refuse_other_study(folder: RunFolder, identity: Identity) -> None:
    if reason := conflict(folder, identity):
        raise InputError(f"{folder.path} {reason}. It is left as it is; choose another folder.")


def _way_on(identity: Identity) -> str:
    has_environment = "env_args" in identity.fixed
    return " (if that changes no result, pass --unchecked)" if has_environment else ""


def _changes(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old.keys() | new.keys():
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif old != new and "source" in path[:-1]:
        yield f"your code has changed ({path[-1]})"
    elif old != new:
        was, now = ("unset" if value is None else repr(value) for value in (old, new))
        yield f"{path[-1]} was {was} and is now {now}"
