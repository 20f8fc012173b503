"""Find the runs in folders of logs, and score them all at the steps that every one reached."""

import glob
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from longstride.errors import InputError
from longstride.stats.log_formats import EVALUATIONS, EVENTS, FORMATS, MONITOR, PROGRESS, Format
from longstride.stats.log_tasks import tasks_of
from longstride.stats.monitor_file import names_evaluation, without_evaluations
from longstride.stats.run_log import LoggedRun
from longstride.stats.score_file import Score

_POINTS = 100
_BROKEN_OFF = 0.5  # of the median length of a variant's runs
_NOTABLY_SHORT = 0.9  # of the longest run
_MOST_NAMED = 10

Runs = dict[Path, list[Path]]  # each run's files


class Logs(NamedTuple):
    scores: list[Score]
    metric: str
    notes: list[str]


class _Run(NamedTuple):
    task: str
    variant: str
    path: Path
    log: LoggedRun

    @property
    def length(self) -> int:
        return int(self.log.steps[-1]) if len(self.log.steps) else 0


def read_logs(patterns: Mapping[str, Sequence[str]], column: str, is_one_task: bool) -> Logs:
    """Read the runs that each variant's patterns match, all from one kind of log.

    With `is_one_task`, runs are compared whichever environments their logs name.
    """
    matches = {name: _matches(name, own) for name, own in patterns.items()}
    kind = _format_of(matches, column)
    variants = {name: _runs(paths, kind) for name, paths in matches.items()}
    _refuse_shared_runs(variants)
    tasks = {} if is_one_task else tasks_of(variants)
    runs = [
        _Run(tasks.get(path, ""), name, path, kind.read(files, column) if files else LoggedRun())
        for name, own in variants.items()
        for path, files in own.items()
    ]
    scores, notes = [], []
    for task in dict.fromkeys(run.task for run in runs):
        own_scores, own_notes = _compared([run for run in runs if run.task == task], column)
        scores += own_scores
        notes += [f"{task}: {note}" if task else note for note in own_notes]
    return Logs(scores, kind.metric, notes)


def _compared(runs: list[_Run], column: str) -> tuple[list[Score], list[str]]:
    """Score one task's runs at the same steps, and return the notes that say how."""
    logged = [run for run in runs if len(run.log.steps)]
    if not logged:
        of_task = f" of {runs[0].task}" if runs[0].task else ""
        if tags := max(run.log.about for run in runs):
            lacking = "a usual tag" if column == "score" else column
            raise InputError(f"No log{of_task} has {lacking}. Give --column one of {tags}.")
        raise InputError(f"All the logs{of_task} are empty.")
    if len(abouts := sorted({run.log.about for run in logged})) > 1:
        raise InputError(
            f"Some runs have {abouts[0]}, and others {abouts[1]}. Choose with --column, or narrow "
            "the patterns."
        )
    # A run that broke off early is lost, or else all runs would be judged by their beginnings.
    usual = {
        name: statistics.median_high(run.length for run in logged if run.variant == name)
        for name in {run.variant for run in logged}
    }
    lengths = {r.path: r.length for r in logged if r.length >= _BROKEN_OFF * usual[r.variant]}
    steps, longest = min(lengths.values()), max(lengths.values())
    scores = [_score(run, steps) for run in runs]
    named = {
        "These runs have no score at those steps, and count as lost": [
            score.seed for score in scores if score.score is None
        ],
        "These logs are cut off, and are read as far as they are whole": [
            str(run.path) for run in logged if run.log.is_cut
        ],
        "These runs are shorter than the others, and so shorten the comparison": [
            str(path) for path, length in lengths.items() if length < _NOTABLY_SHORT * longest
        ],
    }
    notes = [f"A score is of {abouts[0]}, at the {steps:,} steps that all scored runs reached."]
    return scores, notes + [f"{words}: {_listed(own)}." for words, own in named.items() if own]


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
    kinds = list(FORMATS)
    if column in ("results", "successes"):
        kinds = [EVALUATIONS]
    elif column != "score":
        kinds = [EVENTS, PROGRESS] if "/" in column else [MONITOR, EVENTS, PROGRESS]
    counts = {
        kind: [sum(bool(kind.files_under(path)) for path in paths) for paths in matches.values()]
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
        files = kind.files_under(path)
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
    if kind is MONITOR:
        _refuse_mixed_roles([without_evaluations(own)[0] for own in runs.values() if own])
    return runs


def _has_own_log(folder: Path) -> bool:
    return any(kind.matches(each) for each in folder.iterdir() for kind in FORMATS)


def _refuse_mixed_roles(files: list[Path]) -> None:
    """Refuse to take Monitors such as `train/monitor.csv` and `eval/monitor.csv` for two seeds."""
    # Such names are counted, because all the paths may share a folder such as `tests`.
    by_role = {sum(map(names_evaluation, path.parts)): path for path in files}
    if len(by_role) > 1:
        raise InputError(
            f"{by_role[max(by_role)]} is named as an evaluation, and {by_role[min(by_role)]} is "
            "not, so they are not two runs of one kind. Give a pattern that matches only one kind."
        )


def _refuse_shared_runs(variants: Mapping[str, Runs]) -> None:
    owners: dict[Path, str] = {}
    for name, runs in variants.items():
        for run in runs:
            if (owner := owners.setdefault(run.resolve(), name)) != name:
                raise InputError(f"{run} is a run of both {owner} and {name}. Narrow the patterns.")


def _score(run: _Run, steps: int) -> Score:
    score = run.log.score_at(steps) if run.length >= steps else None
    points = range(1, _POINTS + 1) if score is not None else ()
    curve = [run.log.score_at(point * steps / _POINTS) for point in points]
    return Score(run.task, "", run.variant, str(run.path), score, curve, steps)


def _listed(runs: list[str]) -> str:
    more = f" and {len(runs) - _MOST_NAMED} more" if len(runs) > _MOST_NAMED else ""
    return ", ".join(runs[:_MOST_NAMED]) + more
