"""Read scores that users logged elsewhere, and tell the variants, tasks and runs apart."""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from longstride.errors import InputError
from longstride.stats.columns import groups_runs, question, words_of
from longstride.stats.csv_file import CsvFile, is_lost, label, number_reader, open_csv
from longstride.stats.score_table import Column, NoBaseline, ScoreTable, read_table

MAX_BYTES = 16 * 2**20
_AS_TASKS = {"env": "to judge each of its values apart", "ignore": "to pool them"}
_AS_STEPS = {
    "last": "to score a run by its last row",
    "mean": "by the mean of its rows",
    "seed": "if each row is a run of its own",
}
_Runs = Mapping[tuple[str, str, str, str], list[int]]  # rows, by env, learner, variant and seed


class Score(NamedTuple):
    env: str
    learner: str
    variant: str
    seed: str
    score: float | None  # None for a run that gave none
    curve: Sequence[float | None] = ()  # at even points of `steps`
    steps: int = 0


def read_score_files(
    paths: Sequence[Path],
    baseline: str,
    column: str = "score",
    roles: Mapping[str, str] | None = None,
) -> list[Score]:
    """Read several files as one. A run that is in two of them is refused."""
    scores, homes = list[Score](), dict[tuple[str, ...], Path]()

    def read(path: Path, known: Sequence[str]) -> list[Score]:
        """The baseline shows a file's layout. In one without it, any known variant will do."""
        try:
            with open_csv(path, "score file", MAX_BYTES) as file:
                return read_scores(file, known[0], column, roles or {}, is_whole=len(paths) == 1)
        except NoBaseline:
            if len(known) == 1:
                raise
            return read(path, known[1:])

    for path in sorted(paths, key=lambda path: not _mentions(path, baseline)):
        own = read(path, list(dict.fromkeys([baseline, *(each.variant for each in scores)]))[:100])
        runs = [tuple(part.casefold() for part in each[:4]) for each in own]
        for run, each in zip(runs, own, strict=True):
            if run in homes:
                raise InputError(
                    f"The run {each.seed} of {each.variant} is in both {homes[run]} and {path}."
                )
        homes |= dict.fromkeys(runs, path)
        scores += own
    spelt: dict[str, str] = {}
    return [
        Score._make([*(spelt.setdefault(n.casefold(), n) for n in s[:3]), *s[3:]]) for s in scores
    ]


def _mentions(path: Path, name: str) -> bool:
    with open_csv(path, "score file", MAX_BYTES) as file:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", file.file.read(), re.IGNORECASE))


def read_scores(
    file: CsvFile, baseline: str, column: str, roles: Mapping[str, str], is_whole: bool = True
) -> list[Score]:
    """Read a score for each run. `roles` says what columns stand for, by their titles."""
    table = read_table(file, baseline, column, roles)
    variants = table.names("variant")
    is_baseline = [label(name, "variant") == label(baseline, "baseline") for name in variants]
    if not (is_whole or any(is_baseline)):  # Another file may have the baseline.
        is_baseline = [True] * len(variants)
    if not any(is_baseline):
        listed = ", ".join(list(dict.fromkeys(variants))[:10])
        raise table.error(f"the baseline {baseline!r} is not among {listed}")
    _find_places(table, variants, is_baseline)
    places = list(zip(table.names("env"), table.names("learner"), strict=True))
    runs = defaultdict(list)
    for row, seed in enumerate(_seeds(table, places, variants)):
        runs[*places[row], variants[row], seed].append(row)
    _refuse_repeats(table, runs)
    _refuse_pooling(table, runs)
    scores = _numbers(table, table.having("score")[0], "score")
    if last := table.having("last"):
        steps = _numbers(table, last[0], "step")
        runs.update({run: [max(rows, key=lambda r: steps[r] or 0)] for run, rows in runs.items()})
    return [Score(*run, _mean([scores[row] for row in rows])) for run, rows in runs.items()]


def _find_places(table: ScoreTable, variants: list[str], is_baseline: list[bool]) -> None:
    """Take a column such as `game` for the env, and one such as `algo` for the learner."""
    for kind, role in (("env", "env"), ("agent", "learner")):
        for each in [each for each in table.having("") if each.kind == kind]:
            known = list(zip(table.names("env"), table.names("learner"), strict=True))
            places = list(zip(known, each.labels, strict=True))
            if len(set(places)) == len(set(known)) and (role == "learner" or table.having(role)):
                continue
            with_baseline = {place for place, has in zip(places, is_baseline, strict=True) if has}
            if all(each.labels) and with_baseline == set(places):
                each.role = role
            elif role == "env" and 1 < len(set(each.labels)) < len(variants):
                doubt = "may name tasks, but the baseline lacks some of them"
                raise table.error(question(each.title, doubt, **_AS_TASKS))


def _seeds(table: ScoreTable, places: list[tuple[str, str]], variants: list[str]) -> list[str]:
    """Name each row's run. Without a column that does, each row is a run, unless it is a step."""
    named = [each for each in table.having("") if each.kind == "seed" and all(each.labels)]
    if named and not table.having("seed"):
        best = max(named, key=lambda c: ("seed" in words_of(c.title), len(set(c.labels))))
        best.role = "seed"
    if table.having("seed", "last", "mean"):
        return table.names("seed")
    groups = list(zip(places, variants, strict=True))
    for each in table.having(""):
        varies = len(set(zip(groups, each.labels, strict=True))) > len(set(groups))
        if each.kind == "step" and varies:
            raise table.error(question(each.title, "counts steps, and not runs", **_AS_STEPS))
    return [f"{row + 1} of {table.file.path.resolve()}" for row in range(len(variants))]


def _refuse_repeats(table: ScoreTable, runs: _Runs) -> None:
    """Refuse a run with several scores, and name the column that tells them apart."""
    steps = table.names("last", "mean")
    for (*_, variant, seed), rows in runs.items():
        seen: dict[str, int] = {}
        for row in rows:
            if (first := seen.setdefault(steps[row], row)) == row:
                continue
            cause = f"{variant} has {f'the seed {seed}' if seed else 'a step'} a second time"
            differing = [
                each
                for each in table.having("")
                if each.labels[first] != each.labels[row] and each.kind != "score"
            ]
            if differing:
                each = min(differing, key=lambda c: (c.kind in ("row", "note"), len(set(c.labels))))
                others = {"env": _AS_TASKS["env"], "variant": "if it is part of a variant's name"}
                meanings = _AS_STEPS | others if each.kind == "step" else others | _AS_STEPS
                cause += f", and {question(each.title, 'differs', **meanings)}"
            raise table.error(cause, row)


def _refuse_pooling(table: ScoreTable, runs: _Runs) -> None:
    """Refuse a column without a role that may hold tasks."""
    places, variants = [run[:2] for run in runs], [run[2] for run in runs]
    for each in table.having(""):
        if each.kind in ("note", "score") or (each.kind == "row" and each.has_numbers):
            continue
        cells = [each.labels[rows[0]] for rows in runs.values()]
        names_runs = len(set(zip(cells, places, variants, strict=True))) == len(runs)
        if not (each.kind == "seed" and names_runs) and groups_runs(cells, places, variants):
            doubt = f"sorts the runs into groups, such as {each.cells[0]!r}"
            meanings = _AS_TASKS | {"variant": "if it is part of a variant's name"}
            raise table.error(question(each.title, doubt, **meanings))


def _numbers(table: ScoreTable, column: Column, what: str) -> list[float | None]:
    read, numbers = number_reader(table.header.delimiter, what), list[float | None]()
    for row, cell in enumerate(column.cells):
        try:
            numbers.append(None if is_lost(cell) else read(cell))
        except ValueError as error:
            hint = ". If the run was lost, leave it empty" if cell.isalpha() else ""
            raise table.error(f"{error}{hint}", row) from None
    return numbers


def _mean(scores: list[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return statistics.fmean(known) if len(known) == len(scores) else None
