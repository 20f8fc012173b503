"""A trial's files as they are stored, and how to tell that one is damaged."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors
from pydantic import TypeAdapter

from longstride.trials.record import Measures


@dataclass(frozen=True)
class StoredTrial:
    spec: dict[str, Any]
    result: Measures | None
    error: str | None
    files: dict[str, int] = field(default_factory=dict)  # each one's checksum, by its ending


_TYPE = TypeAdapter(StoredTrial)


def trial_json(key: str, content: dict[str, Any], files: Mapping[str, bytes]) -> str:
    content = content | {"files": {ending: zlib.crc32(each) for ending, each in files.items()}}
    return json.dumps(content | {"checksum": _checksum(key, content)})


def parse_trial(key: str, text: bytes) -> StoredTrial | None:
    """None if it is damaged. The first release wrote no checksums, so its types are checked."""
    try:
        content = json.loads(text)
        stated = content.pop("checksum", None)
        Measures(**content["result"] or {})  # which refuses unknown names
        trial = _TYPE.validate_python(content)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    has_outcome = bool(content["result"]) != bool((trial.error or "").strip())
    return trial if has_outcome and stated in (None, _checksum(key, content)) else None


def is_intact(trial: StoredTrial, ending: str, content: bytes) -> bool:
    """Whether one of a trial's other files is as it was written."""
    if ending in trial.files:
        return zlib.crc32(content) == trial.files[ending]
    try:
        if ending.endswith(".npz"):
            return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
        if ending.endswith(".safetensors"):
            safetensors.deserialize(content)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, safetensors.SafetensorError):
        return False
    return True


def _checksum(key: str, content: dict[str, Any]) -> int:
    """With the key, so that one trial's file can't pass for another's."""
    return zlib.crc32(json.dumps([key, content]).encode())
