"""Write a study's numbers as CSV files, and its table of gains also as Markdown and LaTeX.

A gain is a variant's mean score minus its baseline's. docs/formats.md gives each column's meaning
and unit.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from longstride.report.wording import confidence, interval
from longstride.runtime.files import write_atomically
from longstride.runtime.record import Record
from longstride.stats.intervals import LEVEL, Estimate, mean_interval, without_none
from longstride.stats.verdicts import Gain, Scores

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
_DEPLOYED = (
    "greedy_return",
    "deployed_return",
    "untrained_return",
    "samples",
    "evaluation_env_steps",
)
RESULT_COLUMNS = ("trial", *_LABELS, "status", *_MEASURES, "repeat", *_DEPLOYED, "durations")
CURVE_COLUMNS = ("trial", *_LABELS, "step", "step_unit", "mean_return", "macro_share", "repeat")

_GAIN_COLUMNS = (
    *("env", "learner", "variant", "seeds", "seeds_scored", "score", "score_low", "score_high"),
    *("gain", "gain_low", "gain_high", "level", "p_value", "verdict", "advice"),
    *("speedup", "speedup_low", "speedup_high"),
    *("greedy_gain", "greedy_gain_low", "greedy_gain_high"),
    *("deployed_gain", "deployed_gain_low", "deployed_gain_high"),
)
_LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # Without braces, these two would be read as part of the line break before them.
    **{char: f"{{{char}}}" for char in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically. Text that a spreadsheet would run as a formula is escaped."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(_without_formula, row) for row in rows)
    write_atomically(path, text.getvalue())


def write_trial_tables(folder: Path, records: Sequence[Record]) -> None:
    """Write results.csv and curves.csv.

    The first has a row for each trial, and the second for each point of a curve.
    """
    write_csv(folder / "results.csv", RESULT_COLUMNS, map(_result_row, records))
    points = (row for record in records for row in _curve_rows(record))
    write_csv(folder / "curves.csv", CURVE_COLUMNS, points)


def _label_cells(record: Record) -> list[object]:
    return [record.key, *(getattr(record.labels, name) for name in _LABELS)]


def _result_row(record: Record) -> list[object]:
    measures = (getattr(record.measures, name) for name in _MEASURES)
    last = (
        record.labels.repeat,
        *(getattr(record.measures, name) for name in _DEPLOYED),
        record.labels.durations,
    )
    return [*_label_cells(record), record.status, *measures, *last]


def _curve_rows(record: Record) -> Iterator[list[object]]:
    """Yield a row of curves.csv for each point of a trial's learning curve."""
    names, labels, measures = _label_cells(record), record.labels, record.measures
    for i, point in enumerate(zip(measures.curve, measures.macro_curve, strict=True)):
        step = (i + 1) * labels.steps // len(measures.curve)
        yield [*names, step, labels.step_unit, *point, labels.repeat]


def _without_formula(cell: object) -> object:
    """Put an apostrophe before a cell's text, if a spreadsheet would run it as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula else cell


class GainRow(NamedTuple):
    """A row of the table of gains: a variant's scores, and how they compare with a baseline's."""

    env: str
    learner: str
    variant: str
    scores: Scores
    gain: Gain | None = None  # None for a baseline
    verdict: str | None = None
    advice: str | None = None
    speedup: Estimate | None = None  # how many times as fast it reaches the baseline's final level
    greedy_gain: Gain | None = None  # the greedy policy's gain, if the two explore differently
    deployed_gain: Gain | None = None  # the gain in the return of evaluation episodes


def gain_cells(rows: Sequence[GainRow]) -> list[list[str]]:
    """Format the table of gains as rows of text, with the header first and no empty columns."""
    level = next((row.gain.level for row in rows if row.gain), LEVEL)
    header = ["Environment", "Learner", "Variant", "Seeds", "Score [95%]"]
    header += [f"Gain [{confidence(level)}]", "Verdict", f"Greedy gain [{confidence(level)}]"]
    header += ["Deployed gain [95%]", "Speed-up [95%]", "Advice"]
    body = [
        [
            *(row.env, row.learner, row.variant, str(len(without_none(row.scores)))),
            interval(mean_interval(row.scores)),
            interval(row.gain, signed=True) if row.gain else "",
            row.verdict or "baseline",
            interval(row.greedy_gain, signed=True) if row.greedy_gain else "",
            interval(row.deployed_gain, signed=True)
            if row.deployed_gain and not row.greedy_gain
            else "",
            interval(row.speedup) if row.speedup else "",
            row.advice or "",
        ]
        for row in rows
    ]
    is_used = [any(cells) for cells in zip(*body, strict=True)]
    return [[" ".join(c.split()) for c in compress(row, is_used)] for row in [header, *body]]


def write_gain_tables(folder: Path, rows: Sequence[GainRow]) -> None:
    """Write the table of gains as gains.csv, gains.md and gains.tex.

    If it has no rows, those files are deleted.
    """
    if not rows:
        # The folder may have these from a confirmation that the study no longer includes.
        for ending in ("csv", "md", "tex"):
            (folder / f"gains.{ending}").unlink(missing_ok=True)
        return
    write_csv(folder / "gains.csv", _GAIN_COLUMNS, map(_gain_csv_row, rows))
    write_atomically(folder / "gains.md", _markdown(gain_cells(rows)))
    write_atomically(folder / "gains.tex", _latex(gain_cells(rows)))


def _gain_csv_row(row: GainRow) -> list[object]:
    """Return the cells of one row of gains.csv, with the numbers unrounded."""

    def mean_and_bounds(estimate: Estimate | None) -> list[float | None]:
        return [estimate.mean, estimate.low, estimate.high] if estimate else [None] * 3

    test = [row.gain.level, row.gain.p_value] if row.gain else [None, None]
    return [
        *(row.env, row.learner, row.variant, len(row.scores), len(without_none(row.scores))),
        *mean_and_bounds(mean_interval(row.scores)),
        *(
            *mean_and_bounds(row.gain),
            *test,
            row.verdict,
            row.advice,
            *mean_and_bounds(row.speedup),
        ),
        *mean_and_bounds(row.greedy_gain),
        *mean_and_bounds(row.deployed_gain),
    ]


def _markdown(cells: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table of these cells, escaped. Their first row is the header."""
    special = re.compile(r"[\\`*_|<>&~$]|(?<=\])[(\[]")
    header, *body = ([special.sub(r"\\\g<0>", cell) for cell in row] for row in cells)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def _latex(cells: Sequence[Sequence[str]]) -> str:
    """Return a LaTeX tabular of these cells, escaped. Their first row is the header."""
    escapes = str.maketrans(_LATEX_ESCAPES)
    header, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
