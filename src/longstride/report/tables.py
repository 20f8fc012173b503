"""A study's numbers as CSV. docs/formats.md gives each column's meaning and unit."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from longstride.runs.folder import Entry, write_atomically

_LABELS = (
    "trial",
    "role",
    "batch",
    "env",
    "learner",
    "variant",
    "macro",
    "explore",
    "epoch",
    "seed",
)
_MEASURES = (
    "score",
    "episodes",
    "env_steps",
    "decisions",
    "macro_share",
    "explore_share",
    "evaluation_return",
    "evaluation_steps",
    "evaluation_terminated",
    "seconds",
    "resumed",
)
RESULT_COLUMNS = (*_LABELS, "status", *_MEASURES)
CURVE_COLUMNS = (*_LABELS, "step", "step_unit", "mean_return", "macro_share")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_as_text, row) for row in rows)
    write_atomically(path, text.getvalue())


def write_trial_tables(folder: Path, entries: Sequence[Entry]) -> None:
    results = ([*_labels(e), e.status, *map(e.get, _MEASURES)] for e in entries)
    write_csv(folder / "results.csv", RESULT_COLUMNS, results)
    write_csv(folder / "curves.csv", CURVE_COLUMNS, (row for e in entries for row in _curve(e)))


def _labels(entry: Entry) -> list[object]:
    return [entry.labels.get(name) for name in _LABELS]


def _curve(entry: Entry) -> Iterator[list[object]]:
    labels, curve = _labels(entry), entry.get("curve") or []
    for i, value in enumerate(curve):
        step = (i + 1) * entry.labels["steps"] // len(curve)
        yield [*labels, step, entry.labels["step_unit"], value, entry.get("macro_curve")[i]]


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from taking a name for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula else cell
