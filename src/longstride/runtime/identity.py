"""Check that a study may use a run folder, and choose a folder when the user names none.

A study may use a folder that is unused, or that holds the same study with no stale trials. A trial
is stale if the code or data that it depended on has changed: see staleness.py.
"""

import dataclasses
import itertools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from longstride.errors import InputError
from longstride.runtime.folder import FORMAT, HEADER, Identity, RunFolder
from longstride.staleness import Inputs, changed_inputs, digest

logger = logging.getLogger(__name__)


class Claim(NamedTuple):
    """What a study requires of a folder to resume in it: the same identity, and the same inputs."""

    identity: Identity
    inputs: Inputs | None = None  # With None, trials are reused whatever has changed.


def conflict(folder: RunFolder, claim: Claim) -> str | None:
    """Return why the study can't use this folder, or None if it can.

    The reason is worded to follow the folder's path in a message.
    """
    if not folder.is_unused():
        if not (folder.path / HEADER).is_file():
            return "is not empty and holds no study" if folder.path.is_dir() else "is not a folder"
        if (header := folder.header()).format < FORMAT:
            return "was written by an earlier Longstride, whose trials can be read but not reused"
        if difference := _difference(header.identity, claim.identity):
            return f"holds another study: {difference}"
    if claim.inputs and (changed := changed_inputs(folder.recorded_inputs(), claim.inputs)):
        return (
            f"holds stale trials: {changed[0]} has changed (if that changes no result, pass "
            "--unchecked)"
        )
    return None


def _difference(old: Identity, identity: Identity) -> str:
    """Describe up to four settings in which two studies differ, or return "" if they are one."""
    # The old identity was read from JSON, so the new one is given JSON's types too.
    new = Identity(**json.loads(json.dumps(dataclasses.asdict(identity))))
    if old.fixed.get("kind") != new.fixed.get("kind"):
        return f"a {old.fixed.get('kind')}"
    if shared := old.parts.keys() & new.parts.keys():
        # Parts hold the resolved settings, so the way in which the user gave them is ignored.
        old.fixed["settings"] = new.fixed.get("settings")
    changes = list(_changes(old.fixed, new.fixed))
    for name in shared:
        changes += _changes(old.parts[name], new.parts[name])
    # A study may drop parts or add parts, but not both. A stage of a study file is exempt, since
    # its environments may be run one at a time.
    lost = set() if "stage" in new.fixed else old.parts.keys() - new.parts
    if lost and new.parts.keys() - old.parts:
        changes.append(f"it has {min(lost)}, which this one lacks")
    return "; ".join(sorted(set(changes))[:4])


def default_name(name: str, identity: Identity) -> str:
    """Return a folder name made of the study's name and a short hash of its fixed settings."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    return f"{slug}-{digest(identity.fixed)[:6]}"


def default_folder(name: str, claim: Claim, inside: Mapping[str, Claim] | None = None) -> RunFolder:
    """Return the first of `runs/NAME`, `runs/NAME-2` and so on that this study may use.

    A folder is passed over if, for example, its trials are stale after an edit of the user's code.
    For a study with stages, `inside` maps each subfolder to the claim that it must meet too.
    """
    stem = default_name(name, claim.identity)
    passed_over = ""
    for number in itertools.count(1):
        folder = RunFolder(Path("runs", stem if number == 1 else f"{stem}-{number}"))
        claims = {folder.path / path: each for path, each in {"": claim, **(inside or {})}.items()}
        conflicts = ((path, conflict(RunFolder(path), each)) for path, each in claims.items())
        reasons = (f"{path} {why}." for path, why in conflicts if why)
        if (reason := next(reasons, None)) is None:
            break
        passed_over = reason
    if passed_over and folder.is_unused():
        logger.warning(
            "%s Its trials are not reused; this study goes in %s.", passed_over, folder.path
        )
    return folder


def refuse_other_study(folder: RunFolder, claim: Claim) -> None:
    """Raise an InputError if the folder holds another study, stale trials or unrelated files."""
    if reason := conflict(folder, claim):
        raise InputError(f"{folder.path} {reason}. It is left as it is; choose another folder.")


def _changes(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield a phrase for each value that differs between two nested dictionaries."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old.keys() | new.keys():
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif old != new and path[-1] == "source":
        yield f"the code of {path[-2]} has changed"
    elif old != new:
        was, now = ("unset" if value is None else repr(value) for value in (old, new))
        yield f"{path[-1]} was {was} and is now {now}"
