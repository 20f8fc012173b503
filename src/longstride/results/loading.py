"""A run folder's result, whatever kind of study it holds."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from longstride.results.behavior import behavior_result
from longstride.results.common import Result
from longstride.results.compare import compare_result
from longstride.results.search import search_result
from longstride.results.stages import stages_result
from longstride.results.train import train_result
from longstride.runs.folder import HEADER, Entry, RunFolder

_READERS: dict[str, Callable[[RunFolder, Sequence[Entry]], Result]] = {
    "search": search_result,
    "optimize": search_result,
    "train": train_result,
    "behavior": behavior_result,
    "compare": compare_result,
}


def read(folder: RunFolder, entries: Sequence[Entry]) -> Any:
    if (header := folder.header())["kind"] == "stages":
        paths = {part: folder.path / part for part in header["details"]["parts"]}
        return stages_result(
            folder, {k: load(p) for k, p in paths.items() if (p / HEADER).exists()}
        )
    result = _READERS[header["kind"]](folder, entries)
    if not header.get("earlier"):
        return result
    warning = (
        f"Trials in this folder were run with {' and '.join(header['earlier'])}. "
        "They are reused; use a new folder to start afresh."
    )
    return dataclasses.replace(result, warnings=(warning, *result.warnings))


def load(path: str | os.PathLike[str]) -> Any:
    """The result of the study in a run folder, as its own call returned it, or as far as it got."""
    folder = RunFolder(Path(path).expanduser())
    folder.header()  # refuses what is no run folder
    return read(folder, folder.entries())
