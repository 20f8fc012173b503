"""Read CSV files as people save them: any usual separator, titles above the header, empty rows."""

import contextlib
import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from longstride.errors import InputError

_LINES_ABOVE_HEADER = 100


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]  # as they are spelled
    missing: list[str]  # of the columns that were looked for

    @property
    def titles(self) -> list[str]:
        return _titles(self.cells)


@dataclass(frozen=True)
class CsvFile:
    path: Path
    file: TextIO

    def find_header(self, required: Sequence[str], optional: Sequence[str] = ()) -> Header:
        """Find the first line that has all the required columns, or else the nearest to that."""
        self.file.seek(0)
        candidates = []
        for number in range(1, _LINES_ABOVE_HEADER + 1):
            line = self.file.readline(2**16)
            for delimiter in ",;\t|":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                titles = _titles(cells)
                missing = [name for name in required if name not in titles]
                header = Header(number, delimiter, [cell.strip() for cell in cells], missing)
                if missing or sum(map(bool, titles)) < 2:
                    candidates.append(header._replace(missing=missing or list(required)))
                    continue
                if twice := [name for name in (*required, *optional) if titles.count(name) > 1]:
                    raise self.error(number, f"the column {twice[0]} is there twice")
                return header
        return min(candidates, key=lambda h: (len(h.missing), sum(map(bool, h.cells)) < 2))

    def read_rows(self, header: Header, take: Callable[[list[str]], None]) -> None:
        """Give `take` each row below the header just found. It raises ValueError to refuse one."""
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
                    take(row)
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
