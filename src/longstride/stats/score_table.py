"""Bring a score file of any layout into one: a row for each score, and a column for its variant."""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping

from longstride.errors import InputError
from longstride.stats.columns import is_summary, is_total, kind_of, question, words_of
from longstride.stats.csv_file import CsvFile, HeaderRow, is_lost, is_number, label

ROLES = ("variant", "seed", "env", "learner", "score", "last", "mean", "ignore")
_LAYOUTS = (
    "a score file has the columns variant, seed and score, and may have env and learner; or it "
    "has a column for each variant"
)
_AS_WIDE = {
    "variant": "if it does",
    "ignore": "to leave it out",
    "env": "for tasks",
    "last": "for steps, of which the last counts",
}


class NoBaseline(InputError):
    """Nothing in the file names the baseline, so its layout is unknown."""


@dataclasses.dataclass(eq=False)
class Column:
    title: str
    cells: list[str]
    role: str = ""  # while it is unknown

    @property
    def kind(self) -> str:
        return kind_of(self.title)

    @functools.cached_property
    def labels(self) -> list[str]:
        labels = {cell: cell and label(cell, self.title) for cell in set(self.cells)}
        return [labels[cell] for cell in self.cells]

    @property
    def has_numbers(self) -> bool:
        known = [is_number(cell) for cell in set(self.cells) if not is_lost(cell)]
        return 2 * sum(known) >= len(known) if known else self.kind not in ("note", "env")

    @functools.cached_property
    def whole_numbers(self) -> list[int]:
        """Return the column's numbers if all are whole, and else nothing."""
        numbers = [text for text in self.labels if is_number(text)]
        are_whole = all(re.fullmatch(r"\d{1,20}", text) for text in numbers)
        return list(map(int, numbers)) if are_whole else []

    @property
    def stride(self) -> int | None:
        """Return what is added from row to row, if the column counts. It may start again."""
        whole = self.whole_numbers
        strides = {b - a for a, b in itertools.pairwise(whole) if b != whole[0]}
        return min(strides) if len(set(whole)) > 2 and len(strides) == 1 else None

    @property
    def counts_rows(self) -> bool:
        return self.stride == 1 and self.whole_numbers[0] <= 1


@dataclasses.dataclass
class ScoreTable:
    file: CsvFile
    header: HeaderRow
    columns: list[Column]
    lines: list[int]  # of each row

    def having(self, *roles: str) -> list[Column]:
        return [each for each in self.columns if each.role in roles]

    def names(self, *roles: str) -> list[str]:
        """Return what these roles' columns say in each row, as it is first spelled."""
        parts, spellings = self.having(*roles), dict[tuple[str, ...], str]()
        for each in parts:
            if "" in each.cells:
                raise self.error(f"the {each.title} is empty", each.cells.index(""))
        return [
            spellings.setdefault(
                tuple(each.labels[row] for each in parts), " ".join(c.cells[row] for c in parts)
            )
            for row in range(len(self.lines))
        ]

    def rows(self, rows: list[int]) -> "ScoreTable":
        columns = [Column(c.title, [c.cells[row] for row in rows], c.role) for c in self.columns]
        return ScoreTable(self.file, self.header, columns, [self.lines[row] for row in rows])

    def error(self, cause: str, row: int | None = None) -> InputError:
        return self.file.error(self.header.line if row is None else self.lines[row], cause)


def read_table(file: CsvFile, baseline: str, column: str, roles: Mapping[str, str]) -> ScoreTable:
    """Read a file that has a row for each run, or a column for each variant, task or run."""
    baseline, column = label(baseline, "baseline"), column.strip().lower()

    def worth(titles: list[str]) -> int:
        is_wide = baseline in titles and not any(is_number(t) or (t and is_lost(t)) for t in titles)
        return 3 * is_wide + sum(
            t == column or kind_of(t) not in ("", "note", "row") for t in titles
        )

    header = file.find_header(worth)
    titled = {role: role for role in ("variant", "seed", "env", "learner")} | {column: "score"}
    table = _read(file, header, file.roles(header, titled, roles, ROLES))
    named = [c for c in table.columns if label(c.title, "title") == baseline and c.has_numbers]
    if named and not any(each.title.lower() == "variant" for each in table.having("variant")):
        table = _without_summaries(table, baseline)
        first = next(each for each in table.columns if each.title == named[0].title)
        return _stack(table, _variant_columns(table, first), "variant")
    if not table.having("variant"):
        _variant_column(table, baseline).role = "variant"
    table = _without_summaries(table, baseline)
    numeric = [each for each in table.having("") if each.has_numbers and any(each.cells)]
    runs = [c for c in numeric if c.title[-1].isdigit() and c.kind in ("seed", "score")]
    runs = runs or [each for each in numeric if each.title.isdigit()]
    scores = table.having("score")
    if len(scores) > 1:
        return _stack(table, scores, "env")
    if not scores and column == "score":
        if len(runs) > 1:
            return _stack(table, runs, "seed")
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
    rows, lines, width = list[list[str]](), list[int](), len(header.cells)
    naming = [i for i, title in enumerate(header.names) if kind_of(title) in ("seed", "row")]

    def is_remark(cells: list[str], i: int) -> bool:
        """Tell whether a row has a summary, a footnote or units where the others have a number."""
        if all(map(is_lost, cells)):
            return kind_of(header.names[i]) == "seed"
        is_alone = sum(map(bool, cells)) == 1 and not is_number(cells[i])
        return bool(rows) and is_number(rows[0][i]) and (is_alone or is_summary(cells[i]))

    def take(row: list[str], line: int) -> None:
        cells = [cell.strip() for cell in row] + [""] * (width - len(row))
        is_header = [cell.lower() for cell in cells[:width]] == header.titles
        if any(cells) and not is_header and not any(is_remark(cells, i) for i in naming):
            rows.append(cells)
            lines.append(line)

    file.read_rows(header, take)
    if not rows:
        raise InputError(f"{file.path} has no scores: {_LAYOUTS}.")
    columns = map(Column, header.names, map(list, zip(*rows, strict=False)), roles)
    return ScoreTable(file, header, list(columns), lines)


def _without_summaries(table: ScoreTable, baseline: str) -> ScoreTable:
    """Leave out the rows that sum up others, such as a `Total` in place of a variant or a task.

    A variant or a task may be called `max` too. Its rows then name their runs, or it has several.
    """
    unknown = table.having("")
    seeds = table.having("seed") + [c for c in unknown if c.kind in ("seed", "row")]
    names = table.having("variant", "env", "learner")
    names += [c for c in unknown if c.kind in ("env", "agent")]
    if (first := table.columns[0]) not in (*seeds, *names) and first.kind != "note":
        names.append(first)
    rows = range(len(table.lines))
    groups = [tuple(each.labels[row] for each in names) for row in rows]
    lacks_seed = [
        any(is_lost(each.cells[row]) for each in seeds if each.kind != "row") for row in rows
    ]
    sizes = Counter(groups[row] for row in rows if not lacks_seed[row])
    has_seeds = any(each.kind != "row" for each in seeds)

    def sums_up(row: int) -> bool:
        if any(is_summary(each.cells[row]) for each in seeds):
            return True
        holders = [c for c in names if is_summary(c.cells[row]) and c.labels[row] != baseline]
        if not holders:
            return False
        if lacks_seed[row]:
            return True
        cell, is_variant = holders[0].cells[row], holders[0].role == "variant"
        recurs = sizes[groups[row]] > 1
        if is_total(cell):
            return not (is_variant and recurs and has_seeds)
        if has_seeds or recurs:
            return False
        if is_variant and max(sizes.values()) == 1:
            cause = f"{cell!r} may be a variant, or sum up the others. Rename it or delete the row"
            raise table.error(cause, row)
        return True

    if not (kept := [row for row in rows if not sums_up(row)]):
        raise table.error("every row sums up others, and none is a run")
    return table.rows(kept)


def _variant_column(table: ScoreTable, baseline: str) -> Column:
    """Find the column that names the variants, which is the one that holds the baseline."""
    holders = [each for each in table.having("", "learner") if baseline in each.labels]
    holders = [c for c in holders if not c.has_numbers or c.kind not in ("row", "step", "score")]
    holders = [each for each in holders if len(set(each.labels)) > 1] or holders
    if not holders:
        raise NoBaseline(
            table.error(f"the header lacks {baseline}, and no column holds it: {_LAYOUTS}")
        )
    if any(each.labels != holders[0].labels for each in holders):
        doubt = f"holds the baseline, and so does {holders[-1].title!r}"
        raise table.error(question(holders[0].title, doubt, variant="if it names the variants"))
    return holders[0]


def _variant_columns(table: ScoreTable, baseline: Column) -> list[Column]:
    """Tell the columns of variants' scores from those that number or describe the rows."""
    variants = [baseline, *table.having("variant")]
    others = [
        each
        for each in table.having("", "score")
        if each is not baseline and each.has_numbers
        if each.kind != "row" or (each.title in table.header.cells and not each.whole_numbers)
    ]
    is_pair = len(variants) + len(others) == 2  # so the other one is all there is to compare
    for each in others:
        is_before = table.columns.index(each) < table.columns.index(baseline)
        is_named = each.kind in ("seed", "env", "step") and each.whole_numbers
        if is_named and (is_before or (not is_pair and _is_no_score(each))):
            continue
        if not is_pair and each is table.columns[0] and each.counts_rows:
            each.role = "ignore"
        elif not is_pair and (is_named or _is_doubtful(each, baseline, is_before)):
            doubt = "may not hold a variant's scores"
            raise table.error(question(each.title, doubt, **_AS_WIDE))
        else:
            variants.append(each)
    variants = [each for each in table.columns if each in variants]
    titles = [each.title.lower() for each in variants]
    if twice := [each.title for each in variants if titles.count(each.title.lower()) > 1]:
        raise table.error(f"the column {twice[0]} is there twice")
    return variants


def _is_no_score(column: Column) -> bool:
    """Tell whether whole numbers under a title such as `run` or `steps` are surely just that."""
    is_budget = column.kind == "step" and len(set(column.labels)) == 1
    return is_budget or column.stride is not None or "seed" in words_of(column.title)


def _is_doubtful(column: Column, baseline: Column, is_before: bool) -> bool:
    """Tell whether numbers may be no scores. Those that name the rows come before the baseline."""
    is_bare = len(set(column.cells)) > 1 and all(map(str.isdigit, column.cells))
    is_odd = column.stride is not None or (is_bare and not baseline.whole_numbers)
    is_axis = is_odd or column.kind == "step"
    return column.kind == "note" or column.counts_rows or (is_before and is_axis)


def _stack(table: ScoreTable, columns: list[Column], role: str) -> ScoreTable:
    """Give each cell of `columns` a row, and put their titles in a new column with `role`.

    Empty cells at the end only pad a shorter variant, unless a column names their runs.
    """
    table.columns = [each for each in table.columns if each not in columns]
    cells = [(row, each) for row in range(len(table.lines)) for each in columns]
    if not any(c.role == "seed" or (not c.role and c.kind == "seed") for c in table.columns):
        tasks = [c for c in table.columns if c.role in ("env", "learner") or c.kind == "env"]
        series = [
            row if role == "seed" else (each, *(task.labels[row] for task in tasks))
            for row, each in cells
        ]
        ends = {key: i for i, key in enumerate(series) if cells[i][1].cells[cells[i][0]]}
        cells = [cell for i, cell in enumerate(cells) if i <= ends.get(series[i], -1)]
    stacked = table.rows([row for row, _ in cells])
    stacked.columns.append(Column(role, [each.title for _, each in cells], role))
    stacked.columns.append(Column("score", [each.cells[row] for row, each in cells], "score"))
    return stacked
