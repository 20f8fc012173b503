"""What a command prints: data for `--json`, and otherwise a few lines and tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from longstride.report.wording import duration
from longstride.studies.costs import Cost
from longstride.studies.result import Result


class Summary(NamedTuple):
    data: dict[str, Any]
    text: list[RenderableType]


def of_result(result: Result) -> Summary:
    assert result.folder is not None
    return Summary(result.to_json(), [*result.lines(), f"Report: {result.folder / 'report.html'}"])


def of_lists(
    plain: Mapping[str, Sequence[str]], explained: Mapping[str, Mapping[str, str]]
) -> Summary:
    text: list[RenderableType] = []
    for title, names in {**plain, **explained}.items():
        body: RenderableType = Text(", ".join(names) or "none installed")
        if isinstance(names, Mapping):
            body = _explanations(names)
        heading = Text(title.replace("_", " ").capitalize(), style="bold")
        text += [heading, Padding(body, (0, 0, 1, 2), expand=False)]
    return Summary({title: list(names) for title, names in {**plain, **explained}.items()}, text)


def of_costs(costs: Mapping[str, Cost], folder: Path) -> Summary:
    each = list(costs.values())
    total = Cost(
        runs=sum(cost.runs for cost in each),
        env_steps=sum(cost.env_steps for cost in each),
        workers=max(cost.workers for cost in each),
        estimated_seconds=sum(cost.estimated_seconds for cost in each),
        estimated_memory_bytes=max(cost.estimated_memory_bytes for cost in each),
    )
    lines = {**costs, "In all": total} if len(costs) > 1 else costs
    parts = {name: dataclasses.asdict(cost) for name, cost in costs.items()}
    data = dataclasses.asdict(total) | {"parts": parts, "folder": str(folder)}
    return Summary(data, [*map(_cost_line, lines, lines.values()), f"Run folder: {folder}"])


def _cost_line(name: str, cost: Cost) -> str:
    return (
        f"{name}: {cost.runs:,} runs and {cost.env_steps:,} steps. Roughly "
        f"{duration(cost.estimated_seconds)} and "
        f"{cost.estimated_memory_bytes / 2**30:,.1f} GiB of memory, "
        f"running {cost.workers} at a time on CPUs."
    )


def _explanations(names: Mapping[str, str]) -> Table:
    grid = Table(show_header=False, box=None, pad_edge=False)
    for name, about in names.items():
        grid.add_row(Text(name), Text(about))
    return grid
