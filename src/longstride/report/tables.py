"""A study's numbers as CSV, and its gains also as Markdown and LaTeX.

docs/formats.md gives each column's meaning and unit.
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
from longstride.stats.intervals import LEVEL, Estimate, mean_interval, present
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

_CSV_COLUMNS = (
    *("env", "learner", "variant", "seeds", "seeds_scored", "score", "score_low", "score_high"),
    *("gain", "gain_low", "gain_high", "level", "p_value", "verdict", "advice"),
    *("speedup", "speedup_low", "speedup_high"),
    *("greedy_gain", "greedy_gain_low", "greedy_gain_high"),
    *("deployed_gain", "deployed_gain_low", "deployed_gain_high"),
)
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[*"},  # which would belong to the line break before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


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
    last = (
        record.labels.repeat,
        *(getattr(record.measures, name) for name in _DEPLOYED),
        record.labels.durations,
    )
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


class GainRow(NamedTuple):
    env: str
    learner: str
    variant: str
    scores: Scores
    gain: Gain | None = None  # None for a baseline
    verdict: str | None = None
    advice: str | None = None
    speedup: Estimate | None = None
    greedy_gain: Gain | None = None  # where the explorer is not the baseline's
    deployed_gain: Gain | None = None


def gain_cells(rows: Sequence[GainRow]) -> list[list[str]]:
    """Return the header and rows of the table of gains, without columns that would be empty."""
    level = next((row.gain.level for row in rows if row.gain), LEVEL)
    header = ["Environment", "Learner", "Variant", "Seeds", "Score [95%]"]
    header += [f"Gain [{confidence(level)}]", "Verdict", f"Greedy gain [{confidence(level)}]"]
    header += ["Deployed gain [95%]", "Speed-up [95%]", "Advice"]
    body = [
        [
            *(row.env, row.learner, row.variant, str(len(present(row.scores)))),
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
    if not rows:
        for ending in ("csv", "md", "tex"):  # of a confirmation that the study no longer has
            (folder / f"gains.{ending}").unlink(missing_ok=True)
        return
    write_csv(folder / "gains.csv", _CSV_COLUMNS, map(_numbers, rows))
    write_atomically(folder / "gains.md", _markdown(gain_cells(rows)))
    write_atomically(folder / "gains.tex", _latex(gain_cells(rows)))


def _numbers(row: GainRow) -> list[object]:
    def ends(estimate: Estimate | None) -> list[float | None]:
        return [estimate.mean, estimate.low, estimate.high] if estimate else [None] * 3

    test = [row.gain.level, row.gain.p_value] if row.gain else [None, None]
    return [
        *(row.env, row.learner, row.variant, len(row.scores), len(present(row.scores))),
        *ends(mean_interval(row.scores)),
        *(*ends(row.gain), *test, row.verdict, row.advice, *ends(row.speedup)),
        *ends(row.greedy_gain),
        *ends(row.deployed_gain),
    ]


def _markdown(cells: Sequence[Sequence[str]]) -> str:
    marks = re.compile(r"[\\`*_|<>&~$]|(?<=\])[(\[]")
    header, *body = ([marks.sub(r"\\\g<0>", cell) for cell in row] for row in cells)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def _latex(cells: Sequence[Sequence[str]]) -> str:
    marks = str.maketrans(_LATEX)
    header, *body = (" & ".join(c.translate(marks) for c in row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
