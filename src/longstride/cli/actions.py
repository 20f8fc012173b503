"""Carry out each command, and print its summary."""

import atexit
import contextlib
import ctypes
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from longstride.deploy.play import film_agent
from longstride.dispatch import conduct, load, plan_of, write_report
from longstride.envs import atari
from longstride.envs.registration import BUILT_IN
from longstride.errors import exit_as_error, printable
from longstride.exploration.settings import EXPLORERS
from longstride.exporting.export import export_agent
from longstride.learners import LEARNERS
from longstride.report.wording import duration
from longstride.search.strategies import STRATEGIES
from longstride.stages.files import built_in_studies, read_study
from longstride.stages.run import check_study, run_study
from longstride.studies.costs import Cost, estimate, hints
from longstride.studies.launch import folder_for, refuse_if_unable, say
from longstride.studies.result import Result
from longstride.studies.settings import Options, StagesStudy, Study


class Summary(NamedTuple):
    data: dict[str, Any]
    text: list[RenderableType]


def perform(action: Callable[[], Summary], as_json: bool) -> None:
    try:
        with _stdout_to_stderr(), exit_as_error():
            summary = action()
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    if as_json:
        print(json.dumps(summary.data, allow_nan=False))
    else:
        console = Console(markup=False, emoji=False, highlight=False)
        for part in summary.text:
            if isinstance(part, str):
                console.print(printable(part), soft_wrap=True)
            else:
                console.print(part)


def study_command(study: Study, options: Options, dry_run: bool) -> Summary:
    if isinstance(study, StagesStudy):
        staged = check_study(study, options)
        if not dry_run:
            return _of_result(run_study(staged))
        costs = {plan.name: estimate(plan, staged.options.cores) for _, plan in staged.chosen}
        return _of_costs(costs, staged.root)
    plan = plan_of(study, options)
    if not dry_run:
        return _of_result(conduct(plan, options))
    refuse_if_unable(plan, options)
    say(hints(plan, options))
    costs = {plan.name: estimate(plan, options.cores)}
    return _of_costs(costs, folder_for(plan, options).path)


def report(folder: Path) -> Summary:
    write_report(result := load(folder))
    for warning in result.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    return _of_result(result)


def play(
    folder: Path,
    trial: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    explore: str | None,
    trust: bool,
) -> Summary:
    film = film_agent(folder.expanduser(), trial, steps, seed, out, explore, trust=trust)
    line = f"Played {film.env_steps} steps for a return of {film.score:g}: {film.path}"
    return Summary(dataclasses.asdict(film) | {"path": str(film.path)}, [line])


def export(folder: Path, out: Path | None, trust: bool) -> Summary:
    exported = export_agent(folder, out, trust=trust)
    acts = "samples its actions" if exported.samples else "takes the likeliest action"
    line = f"Wrote {exported.path}, which {acts} and was checked against load_agent. To run it:"
    data = dataclasses.asdict(exported) | {"path": str(exported.path)}
    return Summary(data, [line, "", exported.example])


def list_built_ins() -> Summary:
    games = list(atari.games()) if importlib.util.find_spec("ale_py") else []
    return _of_lists(
        {"environments": list(BUILT_IN), "atari_games": games},
        {
            "learners": {name: kind.about for name, kind in LEARNERS.items()},
            "explorers": {name: about for name, (about, _) in EXPLORERS.items()},
            "strategies": {name: kind.about for name, kind in STRATEGIES.items()},
            "studies": {name: read_study(path).about for name, path in built_in_studies().items()},
        },
    )


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what environments print, in any process or language, out of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None if os.name == "posix" else "ucrtbase").fflush(None)  # C's own buffers
        os.dup2(saved, 1)
        os.close(saved)
        atexit.register(_leave_stdout)


def _leave_stdout() -> None:
    """Point stdout at stderr on exit, when C++ and Fortran may still flush what they printed."""
    with contextlib.suppress(OSError, ValueError):  # it is closed
        sys.stdout.flush()
    os.dup2(2, 1)


def _of_result(result: Result) -> Summary:
    assert result.folder is not None
    return Summary(result.to_json(), [*result.lines(), f"Report: {result.folder / 'report.html'}"])


def _of_lists(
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


def _of_costs(costs: Mapping[str, Cost], folder: Path) -> Summary:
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
