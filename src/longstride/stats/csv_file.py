"""Read CSV files as people save them: any usual separator, titles above the header, empty rows."""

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

_LINES_ABOVE_HEADER = 100
# How programs, spreadsheets and people write that there is no value, as words in lower case.
_LOST = re.compile(
    r"|n ?[ad]?|nat|nan( ind)?|1 (ind|qnan)0*|null|none|nil|undefined|unknown|empty|blank|x+|tbd"
    r"|div 0|value|num|ref|dnf|out of memory|timed? ?out|(no|not|did not) [a-z]+"
    r"|(run )?(missing|lost|fail(ed|ure)?|crash(ed)?|err(or(ed)?)?|oom|diverged|killed|died"
    r"|aborted|cancell?ed|invalid|incomplete|unfinished)( .*)?"
)


class HeaderRow(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]  # as they are spelled

    @property
    def titles(self) -> list[str]:
        return _titles(self.cells)

    @property
    def names(self) -> list[str]:
        """Return the cells, with pandas' names for the empty ones."""
        return [cell or f"Unnamed: {i}" for i, cell in enumerate(self.cells)]


@dataclass(frozen=True)
class CsvFile:
    path: Path
    file: TextIO

    def find_header(self, worth: Callable[[list[str]], int]) -> HeaderRow:
        """Find the line whose titles are worth most, and go to the line below it.

        It counts for two titles if the next line has as many cells, as a caption's seldom does.
        """
        lines = [self.file.readline(2**16) for _ in range(_LINES_ABOVE_HEADER)]
        filled = [
            (number, line) for number, line in enumerate(lines, 1) if line.strip(",;\t| \r\n")
        ]
        ranked = []
        for (number, line), (_, below) in itertools.pairwise([*(filled or [(1, "")]), (0, "")]):
            for delimiter in ",;\t|":
                cells, under = (
                    next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                    for text in (line, below)
                )
                rank = (
                    sum(map(bool, cells)) > 1,
                    worth(_titles(cells)) + 2 * (len(under) == len(cells)),
                )
                ranked.append(
                    (rank, HeaderRow(number, delimiter, [cell.strip() for cell in cells]))
                )
        _, header = max(ranked, key=lambda each: each[0])
        self.file.seek(0)
        for _ in range(header.line):
            self.file.readline(2**16)
        return header

    def roles(
        self,
        header: HeaderRow,
        titled: Mapping[str, str],
        given: Mapping[str, str],
        valid: Sequence[str],
    ) -> list[str]:
        """Return each column's role: the one `given` by the user, or else its title's, or ""."""
        titles = header.titles
        if twice := [title for title in titled if titles.count(title) > 1]:
            raise self.error(header.line, f"the column {twice[0]} is there twice")
        names, chosen = _titles(header.names), {}
        for name, role in given.items():
            if name.strip().lower() not in names:
                raise unknown(f"column of {self.path}", name, header.names)
            chosen[name.strip().lower()] = choose(f"role for the column {name}", role, valid)
        # Several columns may name a task or a run, but a given score replaces the titled one.
        taken = {*chosen.values()} & {"score", "reward", "action", "mode", "epoch"}
        kept = {title: role for title, role in titled.items() if role not in taken}
        return [(kept | chosen).get(name, "") for name in names]

    def read_rows(self, header: HeaderRow, take: Callable[[list[str], int], None]) -> None:
        """Give `take` each row below the header, with its line. A ValueError refuses the row."""
        width, titles = len(header.cells), header.titles
        # The last row is then empty, unless an open quote has swallowed the rest of the file.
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
                        continue  # an empty row, or the header again, where files were joined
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
        return InputError(f"{self.path}, line {line}: {cause.rstrip('.')}.")


@contextlib.contextmanager
def open_csv(path: Path, what: str, most_bytes: int) -> Iterator[CsvFile]:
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
    """Normalise a name or number, so that `Left` equals `LEFT` and `1.0` equals `1`."""
    if not (text := unicodedata.normalize("NFKC", cell).strip().casefold()):
        raise ValueError(f"the {column} is empty")
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def is_lost(cell: str) -> bool:
    """Tell whether a cell says that there is no value.

    >>> [is_lost(cell) for cell in ("", "#N/A", "-", "Crashed (OOM)", "0", "high")]
    [True, True, True, True, False, False]
    """
    return _LOST.fullmatch(" ".join(re.findall(r"[^\W_]+", cell.casefold()))) is not None


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell) is not None


def number_reader(delimiter: str, what: str) -> Callable[[str], float]:
    """Return a parser that accepts a decimal point or a decimal comma, but not both in one file."""
    marks: set[str] = set()

    def read(cell: str) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        could_be_thousands = "," if delimiter != ";" else ",."
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{could_be_thousands}]\d{{3}}", text):
            if text[-4] not in marks:
                raise ValueError(
                    f"the {what} {cell!r} could have thousands or decimals. Save the file with "
                    "commas between cells, decimal points and no thousands separators"
                )
        else:
            marks.update(mark for mark in ",." if mark in text)
        if len(marks) > 1:
            raise ValueError(f"with the {what} {cell!r}, the file's numbers use both , and .")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ValueError(f"the {what} {cell!r} is not a finite number")
        return number

    return read
