"""A report as plain data, and its one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from longstride.runtime.files import write_atomically
from longstride.version import __version__


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]  # a row that is one text heads those below it
    chosen: int | None = None  # the index of the row that is marked as chosen


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: Mapping[str, Figure] = field(default_factory=dict)  # by file name, without its ending
    table: Table | None = None
    glossary: Mapping[str, str] = field(default_factory=dict)  # an explanation of each term
    folded: bool = False
    code: str = ""  # to paste
    link: str | None = None  # to another report
    film: bytes = b""  # a GIF


@dataclass(frozen=True)
class Page:
    title: str
    headline: str
    warnings: Sequence[str]
    sections: Sequence[Section]
    verdict: str | None = None
    advice: str = ""
    command: str | None = None  # to run next
    purpose: str = ""  # of that command
    lead: str = ""  # what the user got, which stands above the headline

    def texts(self) -> list[str]:
        """Return what the page says, with its command and the cells of its tables."""
        texts = [self.title, self.lead, self.headline, self.advice, self.command or ""]
        for section in self.sections:
            texts += [section.text, section.code]
            if table := section.table:
                texts += [" ".join(table.columns), *map(str, table.rows)]
        return [*texts, *self.warnings]


def write_page(page: Page, folder: Path) -> None:
    """Write `report.html`, and each of its figures as a PDF."""
    images = {}
    for section in page.sections:
        for name, figure in section.figures.items():
            write_atomically(folder / "figures" / f"{name}.pdf", _saved(figure, "pdf"))
            figure.set_layout_engine("none")  # laying out is most of the cost, and it is done
            images[name] = _saved(figure, "svg")
    html = render("page.html", page=page, images=images, version=__version__)
    write_atomically(folder / "report.html", html)


def _saved(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind)
    return buffer.getvalue()


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("longstride", "report")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(template).render(**values)
