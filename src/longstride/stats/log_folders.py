"""Find the training runs in users' folders of logs, and give each a score for `verdict`.

All runs of a task are scored at the same training step, which is the last that all of them reached.
A run without a score at that step is called lost.
"""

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

_POINTS = 100  # the number of points in a learning curve
_BROKEN_OFF = 0.5  # A run under this share of its variant's median length is lost.
_NOTABLY_SHORT = 0.9  # A run under this share of the longest run gets a warning.
_MOST_NAMED = 10  # the most runs that a warning names

Runs = dict[Path, list[Path]]  # the log files of each run, by the run's path


class Logs(NamedTuple):
    """The scores that were read from logs, with notes for the user on how they were taken."""

    scores: list[Score]
    metric: str  # "evaluation" or "final", according to the kind of log
    notes: list[str]


class _Run(NamedTuple):
    """One logged run, with the task and the variant that it belongs to."""

    task: str
    variant: str
    path: Path
    log: LoggedRun

    @property
    def length(self) -> int:
        """Return the training step of the log's last entry, or 0 if the log is empty."""
        return int(self.log.steps[-1]) if len(self.log.steps) else 0


def read_logs(patterns: Mapping[str, Sequence[str]], column: str, is_one_task: bool) -> Logs:
    """Find each variant's runs by its glob patterns, and read a score and a curve for each run.

    All runs are read from the same kind of log. `column` names the logged value to use, and "score"
    means the usual one. With `is_one_task`, runs are compared with each other even if their logs
    name different environments.
    """
    matches = {name: _expand(name, globs) for name, globs in patterns.items()}
    kind = _format_of(matches, column)
    variants = {name: _find_runs(paths, kind) for name, paths in matches.items()}
    _refuse_shared_runs(variants)
    tasks = {} if is_one_task else tasks_of(variants)
    runs = [
        _Run(tasks.get(path, ""), name, path, kind.read(files, column) if files else LoggedRun())
        for name, files_by_run in variants.items()
        for path, files in files_by_run.items()
    ]
    scores, notes = [], []
    for task in dict.fromkeys(run.task for run in runs):
        task_scores, task_notes = _score_task([run for run in runs if run.task == task], column)
        scores += task_scores
        notes += [f"{task}: {note}" if task else note for note in task_notes]
    return Logs(scores, kind.metric, notes)


def _score_task(runs: list[_Run], column: str) -> tuple[list[Score], list[str]]:
    """Score all runs of one task at the same training step, and return the scores and notes."""
    logged = [run for run in runs if len(run.log.steps)]
    if not logged:
        of_task = f" of {runs[0].task}" if runs[0].task else ""
        if tags := max(run.log.about for run in runs):
            lacking = "a usual tag" if column == "score" else column
            raise InputError(f"No log{of_task} has {lacking}. Give --column one of {tags}.")
        raise InputError(f"All the logs{of_task} are empty.")
    if len(meanings := sorted({run.log.about for run in logged})) > 1:
        raise InputError(
            f"Some runs have {meanings[0]}, and others {meanings[1]}. Choose with --column, "
            "or narrow the patterns."
        )
    # A run that broke off early counts as lost. Otherwise all runs would be scored that early.
    median_length = {
        name: statistics.median_high(run.length for run in logged if run.variant == name)
        for name in {run.variant for run in logged}
    }
    lengths = {
        r.path: r.length for r in logged if r.length >= _BROKEN_OFF * median_length[r.variant]
    }
    steps, longest = min(lengths.values()), max(lengths.values())
    scores = [_score(run, steps) for run in runs]
    warnings = {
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
    notes = [f"A score is of {meanings[0]}, at the {steps:,} steps that all scored runs reached."]
    return scores, notes + [
        f"{words}: {_listed(paths)}." for words, paths in warnings.items() if paths
    ]


def _expand(name: str, patterns: Sequence[str]) -> list[Path]:
    """Return the paths that match the glob patterns of the variant `name`, without repeats."""
    paths = []
    for pattern in (Path(each).expanduser() for each in patterns):
        matching = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        matched = [pattern] if pattern.exists() else sorted(map(Path, matching))
        if not matched:
            raise InputError(f"Nothing matches {pattern}, which is given for {name}.")
        paths += matched
    return list(dict.fromkeys(paths))


def _format_of(matches: Mapping[str, list[Path]], column: str) -> Format:
    """Choose the kind of log to read: of those that every variant has, the one most runs have."""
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


def _find_runs(paths: list[Path], kind: Format) -> Runs:
    """Group one variant's log files of the given kind into runs.

    Each path is normally one run. A single folder that has no log directly in it is instead taken
    as a folder of runs.
    """
    if len(paths) == 1 and paths[0].is_dir() and not _has_own_log(paths[0]):
        paths = [each for each in sorted(paths[0].iterdir()) if each.name[0] != "."]
    runs: Runs = defaultdict(list)
    for path in paths:
        files = kind.files_under(path)
        run_files = [each for each in files if each.parent == path] or files
        if len(folders := sorted({each.parent for each in run_files})) > 1:
            raise InputError(
                f"{path} has logs in both {folders[0]} and {folders[1]}. Give a pattern that "
                "matches one folder for each run."
            )
        if path.is_dir():
            runs[path] = run_files
        elif files:  # Files such as 0.monitor.csv and 1.monitor.csv belong to one run.
            is_numbered = path.name.partition(".")[0].isdigit()
            runs[path.parent if is_numbered else path] += files
    if kind is MONITOR:
        _refuse_mixed_roles(
            [without_evaluations(run_files)[0] for run_files in runs.values() if run_files]
        )
    return runs


def _has_own_log(folder: Path) -> bool:
    """Tell whether a folder has a log of any kind directly in it, rather than in a subfolder."""
    return any(kind.matches(each) for each in folder.iterdir() for kind in FORMATS)


def _refuse_mixed_roles(files: list[Path]) -> None:
    """Raise InputError if the Monitor files mix training logs with evaluation logs.

    Otherwise `train/monitor.csv` and `eval/monitor.csv` would be taken for two seeds.
    """
    # Count the parts of each path that suggest evaluation, since all may share a folder `tests`.
    by_role = {sum(map(names_evaluation, path.parts)): path for path in files}
    if len(by_role) > 1:
        raise InputError(
            f"{by_role[max(by_role)]} is named as an evaluation, and {by_role[min(by_role)]} is "
            "not, so they are not two runs of one kind. Give a pattern that matches only one kind."
        )


def _refuse_shared_runs(variants: Mapping[str, Runs]) -> None:
    """Raise InputError if the patterns of two variants match the same run."""
    owners: dict[Path, str] = {}
    for name, runs in variants.items():
        for run in runs:
            if (owner := owners.setdefault(run.resolve(), name)) != name:
                raise InputError(f"{run} is a run of both {owner} and {name}. Narrow the patterns.")


def _score(run: _Run, steps: int) -> Score:
    """Return a run's score after `steps` steps and its curve up to there, if it got that far."""
    score = run.log.score_at(steps) if run.length >= steps else None
    points = range(1, _POINTS + 1) if score is not None else ()
    curve = [run.log.score_at(point * steps / _POINTS) for point in points]
    return Score(run.task, "", run.variant, str(run.path), score, curve, steps)


def _listed(runs: list[str]) -> str:
    """Join the first few names with commas, and say how many more there are."""
    more = f" and {len(runs) - _MOST_NAMED} more" if len(runs) > _MOST_NAMED else ""
    return ", ".join(runs[:_MOST_NAMED]) + more
