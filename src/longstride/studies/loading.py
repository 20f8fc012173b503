"""A run folder's result and report, whatever kind of study it holds. No user's code is run."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from longstride.studies.registry import module_of
from longstride.studies.result import Result
from longstride.trials.folder import open_run


def load(path: str | os.PathLike[str]) -> Any:
    """The result of the study in a run folder, as its own call returned it, or as far as it got."""
    run = open_run(Path(path).expanduser())
    result = module_of(run.header.kind, "result").read(run)
    if not run.header.earlier:
        return result
    warning = (
        f"Trials in this folder were run with {' and '.join(run.header.earlier)}. "
        "They are reused; use a new folder to start afresh."
    )
    return dataclasses.replace(result, warnings=(warning, *result.warnings))


def write_report(result: Result) -> None:
    """Write the page, the figures and the tables into the result's folder."""
    from longstride.report.frame import write_all  # Matplotlib is slow to import

    assert result.folder is not None
    run = open_run(result.folder)
    with run.folder.saving():
        page = module_of(run.header.kind, "page").page
        write_all(run, result.gain_rows(), lambda: page(result, run))
