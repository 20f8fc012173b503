"""Bring a CSV file of scores into long form, in which each row has one score and its variant.

A file may already be in long form, or be wide, with a column for each variant, task or run. The
layout is recognised by where the baseline's name appears: in the header, or in a column. `columns`
explains the kinds and roles of columns.
"""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping

from longstride.errors import InputError
from longstride.stats.columns import ask_for_role, is_summary, is_total, kind_of, words_of
from longstride.stats.csv_file import CsvFile, HeaderRow, is_missing, is_number, label

ROLES = ("variant", "seed", "env", "learner", "score", "last", "mean", "ignore")
_LAYOUTS = (
    "a score file has the columns variant, seed and score, and may have env and learner; or it "
    "has a column for each variant"
)
# The roles that an error message offers for a doubtful column of a wide table.
_AS_WIDE = {
    "variant": "if it does",
    "ignore": "to leave it out",
    "env": "for tasks",
    "last": "for steps, of which the last counts",
}


class NoBaseline(InputError):
    """The error that nothing in a file names the baseline, so that its layout is unknown."""


@dataclasses.dataclass(eq=False)
class Column:
    """One column of a score file."""

    title: str
    cells: list[str]
    role: str = ""  # one of ROLES, or "" while the role is unknown

    @property
    def kind(self) -> str:
        """Return what the title suggests that the column holds, such as "seed" or "env"."""
        return kind_of(self.title)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Return the cells in a normal form that ignores case, and treats `1.0` as `1`."""
        labels = {cell: cell and label(cell, self.title) for cell in set(self.cells)}
        return [labels[cell] for cell in self.cells]

    @property
    def has_numbers(self) -> bool:
        """Tell whether at least half of the distinct cells are numbers, ignoring missing ones.

        If all cells are missing, the title decides.
        """
        known = [is_number(cell) for cell in set(self.cells) if not is_missing(cell)]
        return 2 * sum(known) >= len(known) if known else self.kind not in ("note", "env")

    @functools.cached_property
    def whole_numbers(self) -> list[int]:
        """Return the column's numbers if all are non-negative integers, or else an empty list."""
        numbers = [text for text in self.labels if is_number(text)]
        are_whole = all(re.fullmatch(r"\d{1,20}", text) for text in numbers)
        return list(map(int, numbers)) if are_whole else []

    @property
    def increment(self) -> int | None:
        """Return the constant difference between consecutive rows, or None if there is none.

        The column must have at least three different integers, and may restart from its first.
        """
        whole = self.whole_numbers
        increments = {b - a for a, b in itertools.pairwise(whole) if b != whole[0]}
        return min(increments) if len(set(whole)) > 2 and len(increments) == 1 else None

    @property
    def counts_rows(self) -> bool:
        """Tell whether the column counts up in ones from 0 or 1, as row numbers do."""
        return self.increment == 1 and self.whole_numbers[0] <= 1


@dataclasses.dataclass
class ScoreTable:
    """The columns of a score file, with what is needed to name a row's line in an error."""

    file: CsvFile
    header: HeaderRow
    columns: list[Column]
    lines: list[int]  # each row's line number in the file

    def having(self, *roles: str) -> list[Column]:
        """Return the columns that have one of the given roles. "" selects those with none."""
        return [each for each in self.columns if each.role in roles]

    def names(self, *roles: str) -> list[str]:
        """Return, for each row, its cells in the columns with these roles, joined by spaces.

        Names that are equal in normal form all get the first one's spelling. An empty cell raises
        InputError.
        """
        parts, spellings = self.having(*roles), dict[tuple[str, ...], str]()
        for column in parts:
            if "" in column.cells:
                raise self.error(f"the {column.title} is empty", column.cells.index(""))
        return [
            spellings.setdefault(
                tuple(column.labels[row] for column in parts), " ".join(c.cells[row] for c in parts)
            )
            for row in range(len(self.lines))
        ]

    def rows(self, rows: list[int]) -> "ScoreTable":
        """Return a new table with the rows at the given indices, which may repeat."""
        columns = [Column(c.title, [c.cells[row] for row in rows], c.role) for c in self.columns]
        return ScoreTable(self.file, self.header, columns, [self.lines[row] for row in rows])

    def error(self, cause: str, row: int | None = None) -> InputError:
        """Return an InputError that names the line of `row`, or by default the header's line."""
        return self.file.error(self.header.line if row is None else self.lines[row], cause)


def read_table(file: CsvFile, baseline: str, column: str, roles: Mapping[str, str]) -> ScoreTable:
    """Read a score file of any layout, and return a table with one score in each row.

    One column of the result has the role `score`, and at least one has the role `variant`.
    `baseline` names a variant that is in the file, `column` is the title of the scores, and `roles`
    maps titles to the roles that the user gave them.
    """
    baseline, column = label(baseline, "baseline"), column.strip().lower()

    def rate(titles: list[str]) -> int:
        """Return how much a line's cells look like the header of a score file."""
        is_wide = baseline in titles and not any(
            is_number(t) or (t and is_missing(t)) for t in titles
        )
        return 3 * is_wide + sum(
            t == column or kind_of(t) not in ("", "note", "row") for t in titles
        )

    header = file.find_header(rate)
    by_title = {role: role for role in ("variant", "seed", "env", "learner")} | {column: "score"}
    table = _read(file, header, file.roles(header, by_title, roles, ROLES))
    baseline_columns = [
        c for c in table.columns if label(c.title, "title") == baseline and c.has_numbers
    ]
    if baseline_columns and not any(
        each.title.lower() == "variant" for each in table.having("variant")
    ):
        table = _without_summaries(table, baseline)
        first = next(each for each in table.columns if each.title == baseline_columns[0].title)
        return _stack(table, _variant_columns(table, first), "variant")
    if not table.having("variant"):
        _variant_column(table, baseline).role = "variant"
    table = _without_summaries(table, baseline)
    numeric = [each for each in table.having("") if each.has_numbers and any(each.cells)]
    run_columns = [c for c in numeric if c.title[-1].isdigit() and c.kind in ("seed", "score")]
    run_columns = run_columns or [each for each in numeric if each.title.isdigit()]
    scores = table.having("score")
    if len(scores) > 1:
        return _stack(table, scores, "env")
    if not scores and column == "score":
        if len(run_columns) > 1:
            return _stack(table, run_columns, "seed")
        scores = [each for each in numeric if each.kind == "score"]
    if len(scores) != 1:
        listed = ", ".join(each.title for each in scores or numeric)
        fix = (
            f"Say with --column which of {listed} holds the scores. If each is a task, give "
            "--role TITLE=score for each"
        )
        raise table.error(f"the header lacks {column}. {fix}" if listed else _LAYOUTS)
    scores[0].role = "score"
    return table


def _read(file: CsvFile, header: HeaderRow, roles: list[str]) -> ScoreTable:
    """Read the rows below the header, without empty rows, repeated headers or remarks."""
    rows, lines, width = list[list[str]](), list[int](), len(header.cells)
    index_columns = [i for i, title in enumerate(header.names) if kind_of(title) in ("seed", "row")]

    def is_remark(cells: list[str], i: int) -> bool:
        """Tell whether a row is a summary, a footnote or units, going by its cell in column `i`.

        Column `i` holds seeds or row numbers.
        """
        if all(map(is_missing, cells)):
            return kind_of(header.names[i]) == "seed"
        is_alone = sum(map(bool, cells)) == 1 and not is_number(cells[i])
        return bool(rows) and is_number(rows[0][i]) and (is_alone or is_summary(cells[i]))

    def take(row: list[str], line: int) -> None:
        cells = [cell.strip() for cell in row] + [""] * (width - len(row))
        is_header = [cell.lower() for cell in cells[:width]] == header.titles
        if any(cells) and not is_header and not any(is_remark(cells, i) for i in index_columns):
            rows.append(cells)
            lines.append(line)

    file.read_rows(header, take)
    if not rows:
        raise InputError(f"{file.path} has no scores: {_LAYOUTS}.")
    columns = map(Column, header.names, map(list, zip(*rows, strict=False)), roles)
    return ScoreTable(file, header, list(columns), lines)


def _without_summaries(table: ScoreTable, baseline: str) -> ScoreTable:
    """Return the table without its summary rows, such as a `Total` in place of a variant or task.

    A real variant or task may be called `max` too. Its rows are kept if they have seeds, or if
    there are several of them.
    """
    unknown = table.having("")
    seeds = table.having("seed") + [c for c in unknown if c.kind in ("seed", "row")]
    names = table.having("variant", "env", "learner")
    names += [c for c in unknown if c.kind in ("env", "agent")]
    if (first := table.columns[0]) not in (*seeds, *names) and first.kind != "note":
        names.append(first)
    rows = range(len(table.lines))
    groups = [tuple(column.labels[row] for column in names) for row in rows]
    lacks_seed = [
        any(is_missing(column.cells[row]) for column in seeds if column.kind != "row")
        for row in rows
    ]
    sizes = Counter(groups[row] for row in rows if not lacks_seed[row])
    has_seeds = any(column.kind != "row" for column in seeds)

    def sums_up(row: int) -> bool:
        if any(is_summary(column.cells[row]) for column in seeds):
            return True
        summary_columns = [
            c for c in names if is_summary(c.cells[row]) and c.labels[row] != baseline
        ]
        if not summary_columns:
            return False
        if lacks_seed[row]:
            return True
        cell, is_variant = summary_columns[0].cells[row], summary_columns[0].role == "variant"
        recurs = sizes[groups[row]] > 1
        if is_total(cell):
            return not (is_variant and recurs and has_seeds)
        if has_seeds or recurs:
            return False
        if is_variant and max(sizes.values()) == 1:
            cause = f"{cell!r} may be a variant, or sum up the others. Rename it or delete the row"
            raise table.error(cause, row)
        return True

    if not (run_rows := [row for row in rows if not sums_up(row)]):
        raise table.error("every row sums up others, and none is a run")
    return table.rows(run_rows)


def _variant_column(table: ScoreTable, baseline: str) -> Column:
    """Return the column that names the variants, which is the one with the baseline in a cell."""
    candidates = [column for column in table.having("", "learner") if baseline in column.labels]
    candidates = [
        c for c in candidates if not c.has_numbers or c.kind not in ("row", "step", "score")
    ]
    candidates = [column for column in candidates if len(set(column.labels)) > 1] or candidates
    if not candidates:
        raise NoBaseline(
            table.error(f"the header lacks {baseline}, and no column holds it: {_LAYOUTS}")
        )
    if any(column.labels != candidates[0].labels for column in candidates):
        doubt = f"holds the baseline, and so does {candidates[-1].title!r}"
        raise table.error(
            ask_for_role(candidates[0].title, doubt, variant="if it names the variants")
        )
    return candidates[0]


def _variant_columns(table: ScoreTable, baseline: Column) -> list[Column]:
    """Return the columns that each hold one variant's scores, in a table of that layout.

    Columns that only number or describe the rows are left out, and a doubtful one raises
    InputError.
    """
    variants = [baseline, *table.having("variant")]
    others = [
        column
        for column in table.having("", "score")
        if column is not baseline and column.has_numbers
        if column.kind != "row" or (column.title in table.header.cells and not column.whole_numbers)
    ]
    # With only one column beside the baseline's, there is nothing else that could be compared.
    is_pair = len(variants) + len(others) == 2
    for column in others:
        is_before = table.columns.index(column) < table.columns.index(baseline)
        is_titled_as_index = column.kind in ("seed", "env", "step") and column.whole_numbers
        if is_titled_as_index and (is_before or (not is_pair and _is_surely_index(column))):
            continue
        if not is_pair and column is table.columns[0] and column.counts_rows:
            column.role = "ignore"
        elif not is_pair and (is_titled_as_index or _is_doubtful(column, baseline, is_before)):
            doubt = "may not hold a variant's scores"
            raise table.error(ask_for_role(column.title, doubt, **_AS_WIDE))
        else:
            variants.append(column)
    variants = [column for column in table.columns if column in variants]
    titles = [column.title.lower() for column in variants]
    if twice := [column.title for column in variants if titles.count(column.title.lower()) > 1]:
        raise table.error(f"the column {twice[0]} is there twice")
    return variants


def _is_surely_index(column: Column) -> bool:
    """Tell whether integers under a title such as `run` or `steps` are surely not scores.

    That is so if they are a constant number of steps, count evenly, or are titled as seeds.
    """
    is_budget = column.kind == "step" and len(set(column.labels)) == 1
    return is_budget or column.increment is not None or "seed" in words_of(column.title)


def _is_doubtful(column: Column, baseline: Column, is_before: bool) -> bool:
    """Tell whether a numeric column of a wide table may hold something other than scores.

    `is_before` says that it is left of the baseline's column, where columns that name rows stand.
    """
    are_integers = len(set(column.cells)) > 1 and all(map(str.isdigit, column.cells))
    is_unlike_scores = column.increment is not None or (are_integers and not baseline.whole_numbers)
    is_axis = is_unlike_scores or column.kind == "step"
    return column.kind == "note" or column.counts_rows or (is_before and is_axis)


def _stack(table: ScoreTable, columns: list[Column], role: str) -> ScoreTable:
    """Convert wide `columns` to long form, as pandas' `melt` does.

    Each of their cells becomes a row with that score, and their titles go in a new column with
    `role`. Empty cells at the end of a shorter series are dropped as padding, unless a column of
    seeds shows that they are runs without a score.
    """
    table.columns = [column for column in table.columns if column not in columns]
    cells = [(row, column) for row in range(len(table.lines)) for column in columns]
    if not any(c.role == "seed" or (not c.role and c.kind == "seed") for c in table.columns):
        tasks = [c for c in table.columns if c.role in ("env", "learner") or c.kind == "env"]
        series = [
            row if role == "seed" else (column, *(task.labels[row] for task in tasks))
            for row, column in cells
        ]
        last_filled = {series[i]: i for i, (row, column) in enumerate(cells) if column.cells[row]}
        cells = [cell for i, cell in enumerate(cells) if i <= last_filled.get(series[i], -1)]
    stacked = table.rows([row for row, _ in cells])
    stacked.columns.append(Column(role, [column.title for _, column in cells], role))
    stacked.columns.append(Column("score", [column.cells[row] for row, column in cells], "score"))
    return stacked
