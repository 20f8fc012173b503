"""Read CSV files in the forms in which people save them.

The separator may be a comma, semicolon, tab or bar. A file may have captions above its header,
empty rows and decimal commas. Errors name the file and the line.
"""

import contextlib
import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from longstride.errors import InputError, choose, unknown

_LINES_ABOVE_HEADER = 100  # how many lines are searched for the header
# How programs, spreadsheets and people write that there is no value, as words in lower case.
_LOST = re.compile(
    r"|n ?[ad]?|nat|nan( ind)?|1 (ind|qnan)0*|null|none|nil|undefined|unknown|empty|blank|x+|tbd"
    r"|div 0|value|num|ref|dnf|out of memory|timed? ?out|(no|not|did not) [a-z]+"
    r"|(run )?(missing|lost|fail(ed|ure)?|crash(ed)?|err(or(ed)?)?|oom|diverged|killed|died"
    r"|aborted|cancell?ed|invalid|incomplete|unfinished)( .*)?"
)


class HeaderRow(NamedTuple):
    """The line of a CSV file that holds the column titles."""

    line: int  # the line's number, from 1
    delimiter: str
    cells: list[str]  # the titles as they are spelled in the file

    @property
    def titles(self) -> list[str]:
        """Return the column titles in lower case."""
        return _titles(self.cells)

    @property
    def names(self) -> list[str]:
        """Return the titles as spelled, with pandas' `Unnamed: i` in place of empty ones."""
        return [cell or f"Unnamed: {i}" for i, cell in enumerate(self.cells)]


@dataclass(frozen=True)
class CsvFile:
    """An open CSV file, with the path that error messages name."""

    path: Path
    file: TextIO

    def find_header(self, rate: Callable[[list[str]], int]) -> HeaderRow:
        """Find the header and the separator, and move the file's position to just below them.

        `rate` takes a line's lower-case cells and returns how much they look like titles. The best
        line wins. A line gets 2 extra if the next has as many cells, which is seldom so of a
        caption.
        """
        lines = [self.file.readline(2**16) for _ in range(_LINES_ABOVE_HEADER)]
        filled = [
            (number, line) for number, line in enumerate(lines, 1) if line.strip(",;\t| \r\n")
        ]
        ranked = []
        for (number, line), (_, below) in itertools.pairwise([*(filled or [(1, "")]), (0, "")]):
            for delimiter in ",;\t|":
                cells, cells_below = (
                    next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                    for text in (line, below)
                )
                has_several_cells = sum(map(bool, cells)) > 1
                rating = rate(_titles(cells)) + 2 * (len(cells_below) == len(cells))
                candidate = HeaderRow(number, delimiter, [cell.strip() for cell in cells])
                ranked.append(((has_several_cells, rating), candidate))
        _, header = max(ranked, key=lambda each: each[0])
        self.file.seek(0)
        for _ in range(header.line):
            self.file.readline(2**16)
        return header

    def roles(
        self,
        header: HeaderRow,
        by_title: Mapping[str, str],
        given: Mapping[str, str],
        valid: Sequence[str],
    ) -> list[str]:
        """Return each column's role, such as "seed" or "score", or "" if it has none.

        `given` maps titles to the roles that the user chose, which must be among `valid`. Other
        columns get the role that `by_title` has for their lower-case title.
        """
        titles = header.titles
        if twice := [title for title in by_title if titles.count(title) > 1]:
            raise self.error(header.line, f"the column {twice[0]} is there twice")
        names, chosen = _titles(header.names), {}
        for name, role in given.items():
            if name.strip().lower() not in names:
                raise unknown(f"column of {self.path}", name, header.names)
            chosen[name.strip().lower()] = choose(f"role for the column {name}", role, valid)
        # Several columns may name a task or a run. But if the user gives one of these roles to a
        # column, the column with the matching title loses it.
        taken = {*chosen.values()} & {"score", "reward", "action", "mode", "epoch"}
        defaults = {title: role for title, role in by_title.items() if role not in taken}
        return [(defaults | chosen).get(name, "") for name in names]

    def read_rows(self, header: HeaderRow, take: Callable[[list[str], int], None]) -> None:
        """Call `take(cells, line_number)` for each row below the header.

        A ValueError or IndexError from `take` becomes an InputError that names the line, unless the
        row is empty or repeats the header, in which case it is skipped.
        """
        width, titles = len(header.cells), header.titles
        # The added newline makes the last row empty, unless an open quote has swallowed it.
        lines = itertools.chain(self.file, "\n")
        rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        try:
            for row in rows:
                try:
                    if len(row) > width and "".join(row[width:]).strip():
                        raise ValueError(
                            "it has more cells than the header. Quote any that hold commas"
                        )
                    take(row, header.line + rows.line_num)
                except (ValueError, IndexError) as error:
                    if not "".join(row).strip() or _titles(row)[:width] == titles:
                        continue  # The row is empty, or is the header of an appended file.
                    is_short = isinstance(error, IndexError)
                    cause = "it has fewer cells than the header" if is_short else str(error)
                    raise self.error(header.line + rows.line_num, cause) from None
        except csv.Error as error:
            place = f"{self.path}, line {header.line + rows.line_num}"
            raise InputError(f"{place}: {error}. Is a quote left open?") from error
        if row:
            raise InputError(
                f"{self.path}: a quote is left open, in the cell that begins {row[-1][:20]!r}."
            )

    def error(self, line: int, cause: str) -> InputError:
        """Return an InputError that names this file, a line and the cause."""
        return InputError(f"{self.path}, line {line}: {cause.rstrip('.')}.")


@contextlib.contextmanager
def open_csv(path: Path, what: str, most_bytes: int) -> Iterator[CsvFile]:
    """Open a UTF-8 CSV file, and raise InputError if it is unreadable or over `most_bytes`.

    `what` is what messages call the file, such as "score file".
    """
    try:
        if path.stat().st_size > most_bytes:
            limit = f"{most_bytes >> 30} GiB" if most_bytes >> 30 else f"{most_bytes >> 20} MiB"
            raise InputError(f"The {what} {path} is over the limit of {limit}.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield CsvFile(path, file)
    except OSError as error:
        raise InputError(f"Can't read the {what} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def _titles(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def label(cell: str, column: str) -> str:
    """Return a cell's normal form, so that `Left` equals `LEFT` and `1.0` equals `1`.

    An empty cell raises a ValueError, whose message calls the cell `column`.
    """
    if not (text := unicodedata.normalize("NFKC", cell).strip().casefold()):
        raise ValueError(f"the {column} is empty")
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def is_missing(cell: str) -> bool:
    """Tell whether a cell stands for a missing value, as an empty cell or `N/A` does.

    >>> [is_missing(cell) for cell in ("", "#N/A", "-", "Crashed (OOM)", "0", "high")]
    [True, True, True, True, False, False]
    """
    return _LOST.fullmatch(" ".join(re.findall(r"[^\W_]+", cell.casefold()))) is not None


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number, written with a decimal point or a decimal comma."""
    return re.fullmatch(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell) is not None


def number_reader(delimiter: str, what: str) -> Callable[[str], float]:
    """Return a function that parses the cells of one column as finite numbers.

    The function accepts decimal points or decimal commas, but raises ValueError once it has seen
    both. It also refuses a number such as `1,500`, unless an earlier cell has shown that the comma
    is a decimal one. `what` is what its messages call a value, such as "score".
    """
    decimal_signs: set[str] = set()

    def read(cell: str) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        could_be_thousands = "," if delimiter != ";" else ",."
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{could_be_thousands}]\d{{3}}", text):
            if text[-4] not in decimal_signs:
                raise ValueError(
                    f"the {what} {cell!r} could have thousands or decimals. Save the file with "
                    "commas between cells, decimal points and no thousands separators"
                )
        else:
            decimal_signs.update(sign for sign in ",." if sign in text)
        if len(decimal_signs) > 1:
            raise ValueError(f"with the {what} {cell!r}, the file's numbers use both , and .")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"the {what} {cell!r} is not a finite number")
        return number

    return read
