"""Carry out each command of the command line, and print its summary.

main.py imports this module only once a command runs, since its imports are slow.
"""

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
from longstride.dispatch import load, plan_of, run_plan, write_report
from longstride.envs import atari
from longstride.envs.registration import BUILT_IN
from longstride.errors import exit_as_error, printable
from longstride.exploration.settings import EXPLORERS
from longstride.exporting.export import export_agent
from longstride.learners import LEARNERS
from longstride.report.wording import time_in_words
from longstride.search.strategies import STRATEGIES
from longstride.stages.files import built_in_studies, read_study
from longstride.stages.run import check_study, run_study
from longstride.studies.costs import Cost, estimate, hints
from longstride.studies.launch import folder_for, refuse_if_unable, say
from longstride.studies.result import Result
from longstride.studies.settings import Options, StagesStudy, Study


class Summary(NamedTuple):
    """What a command prints when it has finished, in both of its forms."""

    data: dict[str, Any]  # the object that --json prints
    text: list[RenderableType]  # the lines and tables that are printed without --json


def perform(action: Callable[[], Summary], as_json: bool) -> None:
    """Call a command's `action`, and print the summary that it returns, as JSON or as text.

    Anything else that is printed meanwhile goes to stderr. Ctrl-C ends the process with status 130.
    """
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
    """Run a study and summarise its result. With `dry_run`, only check it and estimate its cost."""
    if isinstance(study, StagesStudy):
        staged = check_study(study, options)
        if not dry_run:
            return _result_summary(run_study(staged))
        costs = {plan.name: estimate(plan, staged.options.cores) for _, plan in staged.chosen}
        return _costs_summary(costs, staged.root)
    plan = plan_of(study, options)
    if not dry_run:
        return _result_summary(run_plan(plan, options))
    refuse_if_unable(plan, options)
    say(hints(plan, options))
    costs = {plan.name: estimate(plan, options.cores)}
    return _costs_summary(costs, folder_for(plan, options).path)


def report(folder: Path) -> Summary:
    """Write the report of the study in a run folder again, print its warnings, and summarise it."""
    write_report(result := load(folder))
    for warning in result.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    return _result_summary(result)


def play(
    folder: Path,
    trial: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    explore: str | None,
    trust: bool,
) -> Summary:
    """Film one episode of a run folder's agent as a GIF, and summarise its steps and return."""
    film = film_agent(folder.expanduser(), trial, steps, seed, out, explore, trust=trust)
    line = f"Played {film.env_steps} steps for a return of {film.score:g}: {film.path}"
    return Summary(dataclasses.asdict(film) | {"path": str(film.path)}, [line])


def export(folder: Path, out: Path | None, trust: bool) -> Summary:
    """Write a run folder's agent as an ONNX file, and return a summary with code to run it."""
    exported = export_agent(folder, out, trust=trust)
    acts = "samples its actions" if exported.samples else "takes the likeliest action"
    line = f"Wrote {exported.path}, which {acts} and was checked against load_agent. To run it:"
    data = dataclasses.asdict(exported) | {"path": str(exported.path)}
    return Summary(data, [line, "", exported.example])


def list_built_ins() -> Summary:
    """List the built-in environments, Atari games, learners, explorers, strategies and studies."""
    games = list(atari.games()) if importlib.util.find_spec("ale_py") else []
    return _lists_summary(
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
    """Send all output to stderr within the block, so that stdout holds only the command's summary.

    The file descriptor is redirected too, which covers child processes and simulators written in C.
    """
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        c_library = ctypes.CDLL(None if os.name == "posix" else "ucrtbase")
        c_library.fflush(None)  # C buffers its output apart from Python.
        os.dup2(saved, 1)
        os.close(saved)
        atexit.register(_redirect_late_output)


def _redirect_late_output() -> None:
    """Point stdout at stderr as the process exits, when C++ and Fortran may still write."""
    with contextlib.suppress(OSError, ValueError):  # Stdout may be closed already.
        sys.stdout.flush()
    os.dup2(2, 1)


def _result_summary(result: Result) -> Summary:
    assert result.folder is not None
    return Summary(result.to_json(), [*result.lines(), f"Report: {result.folder / 'report.html'}"])


def _lists_summary(
    plain: Mapping[str, Sequence[str]], explained: Mapping[str, Mapping[str, str]]
) -> Summary:
    """Lay out lists of names under their titles.

    The names in `plain` are joined by commas. Those in `explained` get a line each, with their
    description.
    """
    text: list[RenderableType] = []
    for title, names in {**plain, **explained}.items():
        body: RenderableType = Text(", ".join(names) or "none installed")
        if isinstance(names, Mapping):
            body = _explanations(names)
        heading = Text(title.replace("_", " ").capitalize(), style="bold")
        text += [heading, Padding(body, (0, 0, 1, 2), expand=False)]
    return Summary({title: list(names) for title, names in {**plain, **explained}.items()}, text)


def _costs_summary(costs: Mapping[str, Cost], folder: Path) -> Summary:
    """Summarise a dry run: the estimated cost of each plan, their total, and the run folder.

    The plans run one after another, so their times add up, while the memory is that of the largest.
    """
    all_costs = list(costs.values())
    total = Cost(
        runs=sum(cost.runs for cost in all_costs),
        env_steps=sum(cost.env_steps for cost in all_costs),
        workers=max(cost.workers for cost in all_costs),
        estimated_seconds=sum(cost.estimated_seconds for cost in all_costs),
        estimated_memory_bytes=max(cost.estimated_memory_bytes for cost in all_costs),
    )
    lines = {**costs, "In all": total} if len(costs) > 1 else costs
    parts = {name: dataclasses.asdict(cost) for name, cost in costs.items()}
    data = dataclasses.asdict(total) | {"parts": parts, "folder": str(folder)}
    return Summary(data, [*map(_cost_line, lines, lines.values()), f"Run folder: {folder}"])


def _cost_line(name: str, cost: Cost) -> str:
    return (
        f"{name}: {cost.runs:,} run{'s' * (cost.runs != 1)} and {cost.env_steps:,} steps. Roughly "
        f"{time_in_words(cost.estimated_seconds)} and "
        f"{cost.estimated_memory_bytes / 2**30:,.1f} GiB of memory, "
        f"running {cost.workers} at a time on CPUs."
    )


def _explanations(names: Mapping[str, str]) -> Table:
    """Return a table without borders that has a row for each name and its description."""
    grid = Table(show_header=False, box=None, pad_edge=False)
    for name, about in names.items():
        grid.add_row(Text(name), Text(about))
    return grid
