"""What each command does with its flags."""

import contextlib
import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console

from longstride.cli import summaries
from longstride.cli.summaries import Summary
from longstride.envs import atari
from longstride.envs.registration import BUILT_IN
from longstride.exploration.settings import EXPLORERS
from longstride.inputs import parse_pairs
from longstride.learners.catalog import LEARNERS
from longstride.search.catalog import STRATEGIES
from longstride.studies.catalog import prepare
from longstride.studies.costs import estimate
from longstride.studies.files import built_in_studies, read_study
from longstride.studies.launch import carry_out, folder_for, vet
from longstride.studies.play import film_agent
from longstride.studies.stages import check_study, run_study


def perform(action: Callable[..., Summary], as_json: bool, **values: Any) -> None:
    try:
        with _stdout_to_stderr():
            summary = action(**values)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    if as_json:
        print(json.dumps(summary.data, allow_nan=False))
    else:
        console = Console(markup=False, emoji=False, highlight=False)
        for part in summary.text:
            console.print(part, soft_wrap=isinstance(part, str))


def study(kind: str, dry_run: bool, **values: Any) -> Summary:
    plan, options = prepare(kind, _with_pairs(values), "option")
    if dry_run:
        vet(plan, options)
        return summaries.of_costs(
            {plan.name: estimate(plan, options.cores)}, folder_for(plan, options).path
        )
    return summaries.of_result(carry_out(plan, options))


def run(dry_run: bool, tensorboard: bool, **values: Any) -> Summary:
    checked = check_study(**_with_pairs(values), tensorboard=tensorboard or None)
    if dry_run:
        costs = {plan.name: estimate(plan, checked.options.cores) for _, plan in checked.chosen}
        return summaries.of_costs(costs, checked.root)
    return summaries.of_result(run_study(checked))


def _with_pairs(values: dict[str, Any]) -> dict[str, Any]:
    return values | {
        key: parse_pairs(values[key] or ()) or None for key in ("settings", "env_args")
    }


def report(folder: Path) -> Summary:
    from longstride.report.build import write_report

    result = write_report(folder.expanduser())
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return summaries.of_result(result)


def play(folder: Path, **options: Any) -> Summary:
    film = film_agent(folder.expanduser(), **options)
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
        os.dup2(saved, 1)
        os.close(saved)
