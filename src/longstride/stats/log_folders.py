"""Find the runs in folders of logs, and score them all at the steps that every one reached."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longstride.errors import InputError
from longstride.stats.log_formats import EVALUATIONS, EVENTS, MONITOR, Format, Log
from longstride.stats.score_file import Score

_POINTS = 100
_NOTABLY_SHORT = 0.9  # of the longest run
_MOST_NAMED = 10

Runs = dict[Path, list[Path]]  # each run's files


class Logs(NamedTuple):
    scores: list[Score]
    metric: str
    notes: list[str]


def read_logs(patterns: Mapping[str, Sequence[str]], column: str) -> Logs:
    """Read the runs that each variant's patterns match, all from one kind of log."""
    matches = {name: _matches(name, own) for name, own in patterns.items()}
    kind = _format_of(matches, column)
    logs: dict[tuple[str, Path], Log] = {}
    owners: dict[Path, str] = {}
    for name, paths in matches.items():
        for run, files in _runs(paths, kind).items():
            if (owner := owners.setdefault(run.resolve(), name)) != name:
                raise InputError(f"{run} is a run of both {owner} and {name}. Narrow the patterns.")
            logs[name, run] = kind.read(files, column) if files else Log(np.zeros(0), np.zeros(0))
    whole = {key: log for key, log in logs.items() if len(log.steps)}
    if not whole:
        if tags := max(log.about for log in logs.values()):
            lacking = "a usual tag" if column == "score" else column
            raise InputError(f"No log has {lacking}. Give --column one of {tags}.")
        raise InputError("All the logs are empty.")
    if len(abouts := sorted({log.about for log in whole.values()})) > 1:
        raise InputError(
            f"Some runs have {abouts[0]}, and others {abouts[1]}. Choose with --column."
        )
    lengths = {run: int(log.steps[-1]) for (_, run), log in whole.items()}
    steps = min(lengths.values())
    scores = [_score(name, run, log, steps) for (name, run), log in logs.items()]
    named = {
        "These runs have no score, and count as lost": [s.seed for s in scores if s.score is None],
        "These logs are cut off, and are read as far as they are whole": [
            str(run) for (_, run), log in whole.items() if log.is_cut
        ],
        "These runs are shorter than the others, and so shorten the comparison": [
            str(run) for run, n in lengths.items() if n < _NOTABLY_SHORT * max(lengths.values())
        ],
    }
    notes = [f"A score is of {abouts[0]}, at the {steps:,} steps that all runs reached."]
    notes += [f"{words}: {_listed(runs)}." for words, runs in named.items() if runs]
    return Logs(scores, kind.metric, notes)


def _matches(name: str, patterns: Sequence[str]) -> list[Path]:
    paths = []
    for pattern in (Path(each).expanduser() for each in patterns):
        matching = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        found = [pattern] if pattern.exists() else sorted(map(Path, matching))
        if not found:
            raise InputError(f"Nothing matches {pattern}, which is given for {name}.")
        paths += found
    return list(dict.fromkeys(paths))


def _format_of(matches: Mapping[str, list[Path]], column: str) -> Format:
    """Choose the kind of log that every variant has, and that the most runs have."""
    kinds = [EVALUATIONS, MONITOR, EVENTS]
    if column != "score":
        kinds = [EVALUATIONS] if column in ("results", "successes") else [MONITOR, EVENTS]
        kinds = [EVENTS] if "/" in column else kinds
    counts = {
        kind: [sum(bool(_files_under(path, kind)) for path in paths) for paths in matches.values()]
        for kind in kinds
    }
    if not (shared := [kind for kind in kinds if all(counts[kind])]):
        listed = ", ".join(kind.pattern for kind in kinds)
        raise InputError(f"There is no kind of log that every variant has. They are {listed}.")
    return max(shared, key=lambda kind: sum(counts[kind]))


def _runs(paths: list[Path], kind: Format) -> Runs:
    """Each path is a run. But one folder alone, with no log of its own, is a folder of runs."""
    if len(paths) == 1 and paths[0].is_dir() and not _has_own_log(paths[0]):
        paths = [each for each in sorted(paths[0].iterdir()) if each.name[0] != "."]
    runs: Runs = defaultdict(list)
    for path in paths:
        files = _files_under(path, kind)
        own = [each for each in files if each.parent == path] or files
        if len(folders := sorted({each.parent for each in own})) > 1:
            raise InputError(
                f"{path} has logs in both {folders[0]} and {folders[1]}. Give a pattern that "
                "matches one folder for each run."
            )
        if path.is_dir():
            runs[path] = own
        elif files:  # The files that are numbered by their environment are one run's.
            is_numbered = path.name.partition(".")[0].isdigit()
            runs[path.parent if is_numbered else path] += files
    return runs


def _has_own_log(folder: Path) -> bool:
    return any(
        _is_of(each, kind) for each in folder.iterdir() for kind in (EVALUATIONS, MONITOR, EVENTS)
    )


def _files_under(path: Path, kind: Format) -> list[Path]:
    return [
        each for each in sorted(path.rglob("*") if path.is_dir() else [path]) if _is_of(each, kind)
    ]


def _is_of(path: Path, kind: Format) -> bool:
    return fnmatch(path.name.lower(), kind.pattern) and path.name[0] != "." and path.is_file()


def _score(name: str, run: Path, log: Log, steps: int) -> Score:
    reached = np.searchsorted(log.steps, np.arange(1, _POINTS + 1) * steps / _POINTS, "right")
    values = np.concatenate([[np.nan], log.returns])[reached]
    curve = [each if np.isfinite(each) else None for each in values.tolist()]
    return Score("", "", name, str(run), curve[-1], curve if curve[-1] is not None else (), steps)


def _listed(runs: list[str]) -> str:
    more = f" and {len(runs) - _MOST_NAMED} more" if len(runs) > _MOST_NAMED else ""
    return ", ".join(runs[:_MOST_NAMED]) + more
