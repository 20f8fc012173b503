"""A study's numbers as CSV. docs/formats.md gives each column's meaning and unit."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from longstride.trials.folder import write_atomically
from longstride.trials.record import Record

_LABELS = (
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
    "gradient_steps",
)
RESULT_COLUMNS = ("trial", *_LABELS, "status", *_MEASURES, "repeat", "greedy_return")
CURVE_COLUMNS = ("trial", *_LABELS, "step", "step_unit", "mean_return", "macro_share", "repeat")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_as_text, row) for row in rows)
    write_atomically(path, text.getvalue())


def write_trial_tables(folder: Path, records: Sequence[Record]) -> None:
    write_csv(folder / "results.csv", RESULT_COLUMNS, map(_result, records))
    points = (row for record in records for row in _curve(record))
    write_csv(folder / "curves.csv", CURVE_COLUMNS, points)


def _labels(record: Record) -> list[object]:
    return [record.key, *(getattr(record.labels, name) for name in _LABELS)]


def _result(record: Record) -> list[object]:
    measures = (getattr(record.measures, name) for name in _MEASURES)
    last = record.labels.repeat, record.measures.greedy_return
    return [*_labels(record), record.status, *measures, *last]


def _curve(record: Record) -> Iterator[list[object]]:
    names, labels, measures = _labels(record), record.labels, record.measures
    for i, point in enumerate(zip(measures.curve, measures.macro_curve, strict=True)):
        step = (i + 1) * labels.steps // len(measures.curve)
        yield [*names, step, labels.step_unit, *point, labels.repeat]


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from taking a name for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula else cell
