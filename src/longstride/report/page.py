"""A report's content as plain data, and the code that writes it as one complete HTML file."""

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
    """A table in a report."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]  # A row that is a single string is a heading.
    chosen: int | None = None  # the index of the row that is marked as chosen


@dataclass(frozen=True)
class Section:
    """A titled part of a report, which the reader can fold away. Empty fields are not shown."""

    title: str
    text: str = ""
    figures: Mapping[str, Figure] = field(default_factory=dict)  # by file name, without .pdf
    table: Table | None = None
    glossary: Mapping[str, str] = field(default_factory=dict)  # an explanation of each term
    folded: bool = False  # whether the section is closed when the page opens
    code: str = ""  # code for the reader to copy
    link: str | None = None  # the relative path of another report
    film: bytes = b""  # the content of a GIF


@dataclass(frozen=True)
class Page:
    """The content of a report: a box with the finding and advice, then warnings and sections."""

    title: str
    headline: str  # the study's finding
    warnings: Sequence[str]
    sections: Sequence[Section]
    verdict: str | None = None  # "helps" or "hurts" colours the box
    advice: str = ""
    command: str | None = None  # the command to run next
    purpose: str = ""  # the caption of that command
    lead: str = ""  # a sentence on the user's agent, which is shown above the headline

    def texts(self) -> list[str]:
        """Return the page's prose, code and table cells, to look for the glossary's terms in."""
        texts = [self.title, self.lead, self.headline, self.advice, self.command or ""]
        for section in self.sections:
            texts += [section.text, section.code]
            if table := section.table:
                texts += [" ".join(table.columns), *map(str, table.rows)]
        return [*texts, *self.warnings]


def write_page(page: Page, folder: Path) -> None:
    """Write a page into `folder` as report.html, and its figures as PDFs under figures/."""
    images = {}
    for section in page.sections:
        for name, figure in section.figures.items():
            write_atomically(folder / "figures" / f"{name}.pdf", _figure_bytes(figure, "pdf"))
            # The layout takes most of the time, so the SVG reuses that of the PDF.
            figure.set_layout_engine("none")
            images[name] = _figure_bytes(figure, "svg")
    html = render("page.html", page=page, images=images, version=__version__)
    write_atomically(folder / "report.html", html)


def _figure_bytes(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()


def render(template: str, **values: Any) -> str:
    """Return the HTML of one of this package's Jinja templates, with `values` escaped."""
    loader = jinja2.PackageLoader("longstride", "report")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(template).render(**values)
