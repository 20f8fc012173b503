"""Read scores that users logged elsewhere, with a row for each run or a column for each variant."""

import itertools
from pathlib import Path
from typing import NamedTuple

from longstride.errors import InputError
from longstride.stats.csv_file import CsvFile, Header, label, number_reader, open_csv

MAX_BYTES = 16 * 2**20
_PLACES = ("env", "learner")


class Score(NamedTuple):
    env: str
    learner: str
    variant: str
    seed: str
    score: float | None  # None for a run that gave none


def read_score_file(path: Path, baseline: str, column: str = "score") -> list[Score]:
    """Read the scores in a CSV file. An empty cell in a row that names its seed is a lost run."""
    required = ("variant", "seed", column.strip().lower())
    with open_csv(path, "score file", MAX_BYTES) as file:
        header = file.find_header(required, _PLACES)
        is_wide = len(header.missing) > 1 and "variant" in header.missing
        if is_wide:
            header = file.find_header([baseline.strip().lower()], ("seed", *_PLACES))
        if header.missing:
            raise file.error(
                header.line,
                f"the header lacks {', '.join(header.missing)}. A score file has the columns "
                f"{', '.join(required)}, and may have env and learner; or it has a column for "
                f"each variant, and one of them is the baseline {baseline!r}",
            )
        scores = _read(file, header, None if is_wide else required[-1])
    if not scores:
        raise InputError(f"{path} has a header, but no scores.")
    names = list(dict.fromkeys(score.variant for score in scores))
    if label(baseline, "baseline") not in (label(name, "variant") for name in names):
        listed = ", ".join(names[:10])
        raise file.error(header.line, f"the baseline {baseline!r} is not among {listed}")
    return scores


def _read(file: CsvFile, header: Header, column: str | None) -> list[Score]:
    """Read the rows. Without a `column` of scores, all but seed, env and learner are variants."""
    titles, number = header.titles, number_reader(header.delimiter, "score")
    variants = [i for i, title in enumerate(titles) if title not in ("", "seed", *_PLACES)]
    if column is None and (twice := [i for i in variants if titles.count(titles[i]) > 1]):
        raise file.error(header.line, f"the column {header.cells[twice[0]]} is there twice")
    spellings: dict[tuple[str, str], str] = {}
    scores: dict[tuple[str, ...], Score] = {}
    row_numbers = itertools.count(1)

    def name_in(row: list[str], title: str) -> str:
        if title not in titles:
            return ""
        cell = row[titles.index(title)]
        return spellings.setdefault((title, label(cell, title)), cell.strip())

    def take(row: list[str]) -> None:
        if [cell.strip() for cell in row] == header.cells or not "".join(row).strip():
            return
        row = row + [""] * (len(titles) - len(row)) if column is None else row
        place, seed = [name_in(row, title) for title in _PLACES], name_in(row, "seed")
        if column is None:
            cells = {header.cells[i]: row[i] for i in variants if seed or row[i].strip()}
        else:
            cells = {name_in(row, "variant"): row[titles.index(column)]}
        seed = seed or str(next(row_numbers))
        for variant, cell in cells.items():
            score = number(cell) if cell.strip() else None
            if (key := (*place, variant, seed)) in scores:
                raise ValueError(f"{variant} has the seed {seed} a second time")
            scores[key] = Score(place[0], place[1], variant, seed, score)

    file.read_rows(header, take)
    return list(scores.values())
