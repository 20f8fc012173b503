"""Read users' CSV files of scores, and work out which variant, task and run each score is of.

`score_table` first brings a file into a form with one score in each row. This module then gives the
remaining columns their roles, and refuses a file in which tasks or training steps might be mistaken
for seeds. A place is a pair of an environment and a learner, within which variants are compared.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from longstride.errors import InputError
from longstride.stats.columns import ask_for_role, groups_runs, varies_within, words_of
from longstride.stats.csv_file import CsvFile, is_missing, label, number_reader, open_csv
from longstride.stats.score_table import Column, NoBaseline, ScoreTable, read_table

MAX_BYTES = 16 * 2**20
# The roles that error messages offer for a column that may name tasks, or may count steps.
_AS_TASKS = {"env": "to judge each of its values apart", "ignore": "to pool them"}
_AS_STEPS = {
    "last": "to score a run by its last row",
    "mean": "by the mean of its rows",
    "seed": "if each row is a run of its own",
}
# The rows of each run, by its environment, learner, variant and seed.
_Runs = Mapping[tuple[str, str, str, str], list[int]]


class Score(NamedTuple):
    """The score of one run that was trained outside Longstride, with the names of that run."""

    env: str
    learner: str
    variant: str
    seed: str
    score: float | None  # None if the run gave no score
    curve: Sequence[float | None] = ()  # the scores at evenly spaced points of training
    steps: int = 0  # the training steps that the curve covers


def read_score_files(
    paths: Sequence[Path],
    baseline: str,
    column: str = "score",
    roles: Mapping[str, str] | None = None,
) -> list[Score]:
    """Read a score for each run from one or more CSV files.

    The arguments are those of `read_scores`. Names that differ only in case get the same spelling.
    A run that is in two of the files raises InputError.
    """
    scores, file_of = list[Score](), dict[tuple[str, ...], Path]()

    def read(path: Path, known: Sequence[str]) -> list[Score]:
        """Read one file, whose layout is recognised by the first of the `known` variants in it."""
        try:
            with open_csv(path, "score file", MAX_BYTES) as file:
                return read_scores(file, known[0], column, roles or {}, is_whole=len(paths) == 1)
        except NoBaseline:
            if len(known) == 1:
                raise
            return read(path, known[1:])

    for path in sorted(paths, key=lambda path: not _mentions(path, baseline)):
        variants = list(dict.fromkeys([baseline, *(each.variant for each in scores)]))
        file_scores = read(path, variants[:100])
        runs = [tuple(part.casefold() for part in each[:4]) for each in file_scores]
        for run, each in zip(runs, file_scores, strict=True):
            if run in file_of:
                raise InputError(
                    f"The run {each.seed} of {each.variant} is in both {file_of[run]} and {path}."
                )
        file_of |= dict.fromkeys(runs, path)
        scores += file_scores
    spellings: dict[str, str] = {}

    def as_first_spelled(score: Score) -> Score:
        env, learner, variant = (spellings.setdefault(name.casefold(), name) for name in score[:3])
        return score._replace(env=env, learner=learner, variant=variant)

    return [as_first_spelled(score) for score in scores]


def _mentions(path: Path, name: str) -> bool:
    """Tell whether a file contains `name` as a whole word, in any case."""
    with open_csv(path, "score file", MAX_BYTES) as file:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", file.file.read(), re.IGNORECASE))


def read_scores(
    file: CsvFile, baseline: str, column: str, roles: Mapping[str, str], is_whole: bool = True
) -> list[Score]:
    """Read a score for each run from one CSV file.

    `baseline` is the name of the variant to compare with, and where it appears shows the file's
    layout. `column` is the title of the scores, and `roles` maps titles to the roles that the user
    gave them. `is_whole` is false if this is one of several files, and so may lack the baseline.
    """
    table = read_table(file, baseline, column, roles)
    variants = table.names("variant")
    is_baseline = [label(name, "variant") == label(baseline, "baseline") for name in variants]
    if not (is_whole or any(is_baseline)):  # Another file may have the baseline.
        is_baseline = [True] * len(variants)
    if not any(is_baseline):
        listed = ", ".join(list(dict.fromkeys(variants))[:10])
        raise table.error(f"the baseline {baseline!r} is not among {listed}")
    _assign_env_and_learner(table, variants, is_baseline)
    places = list(zip(table.names("env"), table.names("learner"), strict=True))
    runs = defaultdict(list)
    for row, seed in enumerate(_run_names(table, places, variants)):
        runs[*places[row], variants[row], seed].append(row)
    _refuse_repeats(table, runs)
    _refuse_pooling(table, runs)
    scores = _numbers(table, table.having("score")[0], "score")
    if last := table.having("last"):
        steps = _numbers(table, last[0], "step")
        for run, rows in runs.items():
            runs[run] = [max(rows, key=lambda row: steps[row] or 0)]
    return [Score(*run, _mean([scores[row] for row in rows])) for run, rows in runs.items()]


def _assign_env_and_learner(
    table: ScoreTable, variants: list[str], is_baseline: list[bool]
) -> None:
    """Give the role `env` to a column such as `game`, and `learner` to one such as `algo`.

    A column gets its role only if the baseline has runs for each of its values.
    """
    for kind, role in (("env", "env"), ("agent", "learner")):
        for column in [column for column in table.having("") if column.kind == kind]:
            known = list(zip(table.names("env"), table.names("learner"), strict=True))
            places = list(zip(known, column.labels, strict=True))
            is_redundant = not varies_within(known, column.labels)
            if is_redundant and (role == "learner" or table.having(role)):
                continue
            with_baseline = {place for place, has in zip(places, is_baseline, strict=True) if has}
            if all(column.labels) and with_baseline == set(places):
                column.role = role
            elif role == "env" and 1 < len(set(column.labels)) < len(variants):
                doubt = "may name tasks, but the baseline lacks some of them"
                raise table.error(ask_for_role(column.title, doubt, **_AS_TASKS))


def _run_names(table: ScoreTable, places: list[tuple[str, str]], variants: list[str]) -> list[str]:
    """Return the name of the run that each row belongs to, which is usually its seed.

    If no column names the runs, each row is a run of its own. A column that seems to count training
    steps then raises InputError, since the rows may be points of a learning curve.
    """
    named = [column for column in table.having("") if column.kind == "seed" and all(column.labels)]
    if named and not table.having("seed"):
        best = max(named, key=lambda c: ("seed" in words_of(c.title), len(set(c.labels))))
        best.role = "seed"
    if table.having("seed", "last", "mean"):
        return table.names("seed")
    groups = list(zip(places, variants, strict=True))
    for column in table.having(""):
        if column.kind == "step" and varies_within(groups, column.labels):
            raise table.error(ask_for_role(column.title, "counts steps, and not runs", **_AS_STEPS))
    return [f"{row + 1} of {table.file.path.resolve()}" for row in range(len(variants))]


def _refuse_repeats(table: ScoreTable, runs: _Runs) -> None:
    """Raise InputError if a run has several scores, and suggest a column that tells them apart.

    Several rows are allowed if they differ in a column with the role `last` or `mean`.
    """
    steps = table.names("last", "mean")
    for (*_, variant, seed), rows in runs.items():
        seen: dict[str, int] = {}
        for row in rows:
            if (first := seen.setdefault(steps[row], row)) == row:
                continue
            cause = f"{variant} has {f'the seed {seed}' if seed else 'a step'} a second time"
            differing = [
                column
                for column in table.having("")
                if column.labels[first] != column.labels[row] and column.kind != "score"
            ]
            if differing:
                column = min(
                    differing, key=lambda c: (c.kind in ("row", "note"), len(set(c.labels)))
                )
                others = {"env": _AS_TASKS["env"], "variant": "if it is part of a variant's name"}
                meanings = _AS_STEPS | others if column.kind == "step" else others | _AS_STEPS
                cause += f", and {ask_for_role(column.title, 'differs', **meanings)}"
            raise table.error(cause, row)


def _refuse_pooling(table: ScoreTable, runs: _Runs) -> None:
    """Raise InputError if a column without a role seems to name tasks, which would be pooled."""
    places, variants = [run[:2] for run in runs], [run[2] for run in runs]
    for column in table.having(""):
        if column.kind in ("note", "score") or (column.kind == "row" and column.has_numbers):
            continue
        cells = [column.labels[rows[0]] for rows in runs.values()]
        names_runs = len(set(zip(cells, places, variants, strict=True))) == len(runs)
        if not (column.kind == "seed" and names_runs) and groups_runs(cells, places, variants):
            doubt = f"sorts the runs into groups, such as {column.cells[0]!r}"
            meanings = _AS_TASKS | {"variant": "if it is part of a variant's name"}
            raise table.error(ask_for_role(column.title, doubt, **meanings))


def _numbers(table: ScoreTable, column: Column, what: str) -> list[float | None]:
    """Parse a column's cells as numbers, with None for missing ones. Errors call each a `what`."""
    read, numbers = number_reader(table.header.delimiter, what), list[float | None]()
    for row, cell in enumerate(column.cells):
        try:
            numbers.append(None if is_missing(cell) else read(cell))
        except ValueError as error:
            hint = ". If the run was lost, leave it empty" if cell.isalpha() else ""
            raise table.error(f"{error}{hint}", row) from None
    return numbers


def _mean(scores: list[float | None]) -> float | None:
    """Return the mean of the scores, or None if any of them is missing."""
    known = [score for score in scores if score is not None]
    return statistics.fmean(known) if len(known) == len(scores) else None
