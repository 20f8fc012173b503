"""What each command does with its flags."""

import atexit
import contextlib
import ctypes
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console

from longstride.cli import summaries
from longstride.cli.summaries import Summary
from longstride.envs import atari
from longstride.envs.registration import BUILT_IN
from longstride.errors import exit_as_error, printable
from longstride.exploration.settings import EXPLORERS
from longstride.learners.catalog import LEARNERS
from longstride.search.catalog import STRATEGIES
from longstride.studies.costs import estimate
from longstride.studies.hints import hints
from longstride.studies.launch import carry_out, folder_for, refuse_if_unable, say
from longstride.studies.loading import load, write_report
from longstride.studies.plan import plan_of
from longstride.studies.play import film_agent
from longstride.studies.settings import Options, Study
from longstride.studies.stages.files import built_in_studies, read_study
from longstride.studies.stages.run import check_study, run_study
from longstride.studies.stages.settings import StagesStudy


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


def conduct(study: Study, options: Options, dry_run: bool) -> Summary:
    if isinstance(study, StagesStudy):
        staged = check_study(study, options)
        if not dry_run:
            return summaries.of_result(run_study(staged))
        costs = {plan.name: estimate(plan, staged.options.cores) for _, plan in staged.chosen}
        return summaries.of_costs(costs, staged.root)
    plan = plan_of(study, options)
    if not dry_run:
        return summaries.of_result(carry_out(plan, options))
    refuse_if_unable(plan, options)
    say(hints(plan, options))
    costs = {plan.name: estimate(plan, options.cores)}
    return summaries.of_costs(costs, folder_for(plan, options).path)


def report(folder: Path) -> Summary:
    write_report(result := load(folder))
    for warning in result.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    return summaries.of_result(result)


def play(
    folder: Path, trial: str | None, steps: int, seed: int, out: Path | None, explore: str | None
) -> Summary:
    film = film_agent(folder.expanduser(), trial, steps, seed, out, explore)
    line = f"Played {film.env_steps} steps for a return of {film.score:g}: {film.path}"
    return Summary(dataclasses.asdict(film) | {"path": str(film.path)}, [line])


def list_built_ins() -> Summary:
    games = list(atari.games()) if importlib.util.find_spec("ale_py") else []
    return summaries.of_lists(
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
    """C++ and Fortran may keep what they print in buffers until the process ends."""
    with contextlib.suppress(OSError, ValueError):  # it is closed
        sys.stdout.flush()
    os.dup2(2, 1)
