"""Carry a plan out: claim its folder, start the workers, and run its trials."""

import contextlib
import importlib.metadata
import logging
import platform
import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

from longstride.errors import InputError, StudyError, choose, printable, require_extra
from longstride.runtime.cluster import Cluster
from longstride.runtime.devices import DEVICES, torch_device
from longstride.runtime.files import locked
from longstride.runtime.film import FilmSpec, film_name, try_to_film
from longstride.runtime.folder import Header, Run, RunFolder, open_run
from longstride.runtime.identity import default_folder, refuse_other_study
from longstride.runtime.ledger import settle_failures
from longstride.runtime.pools import ThisProcess, WorkerPool, Workers
from longstride.runtime.progress import Phase, Progress
from longstride.runtime.record import Decisions, Record
from longstride.runtime.runner import Runner
from longstride.runtime.worker import pickled
from longstride.staleness import changed_inputs
from longstride.studies.costs import hints
from longstride.studies.memory import refuse_beyond_memory, workers_in_memory, workers_on_gpus
from longstride.studies.notes import environment_notes, idle_notes, start_lines
from longstride.studies.plan import Ahead, Plan, study_toml
from longstride.studies.python_values import stored_study
from longstride.studies.settings import COMMANDS, Options
from longstride.version import __version__

_LIBRARIES = (
    "torch",
    "numba",
    "gymnasium",
    "numpy",
    "ale-py",
    "vizdoom",
    "envpool",
    "stable-baselines3",
    "sb3-contrib",
)

R = TypeVar("R")

logger = logging.getLogger(__name__)


def refuse_if_unable(plan: Plan, options: Options) -> None:
    """Refuse what can't run here."""
    if options.tensorboard:
        require_extra("tensorboard", "tensorboard")
    device = choose("device", options.device, DEVICES)
    if options.cluster is None:  # a cluster's machines are not this one
        if device == "cuda":
            torch_device(device, 0, is_small=False)
        refuse_beyond_memory(plan)
    elif options.workers is not None:
        raise InputError("Give workers or a cluster, not both: a cluster has workers of its own.")
    if not _is_in_process(plan, options):
        pickled(dict(plan.study))
    theirs = [each for each, _ in plan.workload if each.settings.library == "sb3"]
    for config in {(each.subject, repr(each.settings)): each for each in theirs}.values():
        from longstride.integrations.sb3 import refuse_unless_builds

        refuse_unless_builds(config)


def folder_for(plan: Plan, options: Options) -> RunFolder:
    """Return the study's folder, and refuse one that holds another study. Nothing is written."""
    if options.out is None:
        return default_folder(plan.name, plan.claim)
    folder = RunFolder(options.out.expanduser())
    refuse_other_study(folder, plan.claim)
    return folder


def carry_out(plan: Plan, options: Options, read: Callable[[Run], R]) -> R:
    """Run the study, write the files that it hands over, and return what `read` makes of it."""
    refuse_if_unable(plan, options)
    folder, study = folder_for(plan, options), plan.study
    notes = [*environment_notes(plan), *idle_notes(plan)]
    study_file = study_toml(study) if study.kind in COMMANDS else None
    with contextlib.closing(_pool(plan, options)) as pool, locked(folder.path):
        refuse_other_study(folder, plan.claim)  # again, now that nobody else can write
        _warn_if_smaller(folder, plan)
        settled = settle_failures(folder)
        _warn_of_settled(folder, settled)
        details = plan.details | {"notes": notes}
        # Only with --unchecked can anything have changed here.
        changed = [] if plan.claim.inputs else changed_inputs(folder.recorded_inputs(), plan.inputs)
        earlier = tuple(f"another state of {name}" for name in changed)
        stored = stored_study(study)
        folder.begin(Header(study.kind, stored, plan.identity, details, versions(), earlier))
        if study_file:
            folder.write("study.toml", study_file)
        if options.progress:
            say([*start_lines(plan), *hints(plan, options)])
        shown = options.progress and plan.runs > 0
        with Progress(plan.name, plan.runs, shown=shown, limit=plan.seconds) as progress:
            runner = Runner(
                folder,
                pool,
                progress,
                plan.inputs,
                choose("device", options.device, DEVICES),
                options.checkpoint_every,
                options.checkpoints,
                options.tensorboard,
                settled,
            )
            try:
                film = _drive(plan, runner)
            finally:
                plan.forget_side_effects()
        settle_failures(folder)
        result = read(open_run(folder.path))
        for name, content in plan.outputs(result).items():
            folder.write(name, content)
        if film and not (folder.path / film_name(film.agent.key)).exists():
            _film(film, folder, pool)
    return result


def _film(spec: FilmSpec, folder: RunFolder, pool: WorkerPool) -> None:
    """Film the agent in a worker. The study is complete, so a failure costs only the film."""
    apart = Workers(1) if isinstance(pool, ThisProcess) else pool
    with contextlib.suppress(InputError, StudyError, OSError), contextlib.ExitStack() as stack:
        if apart is not pool:
            stack.callback(apart.close)
        try_to_film(spec, folder, apart)


def say(lines: Iterable[str]) -> None:
    sys.stderr.writelines(f"{printable(line)}\n" for line in lines)


def _drive(plan: Plan, runner: Runner) -> FilmSpec | None:
    """Answer each batch with its records, and return the film that the study asks for, if any.

    A resumed study is answered from its folder.
    """
    procedure, ahead, film = plan.procedure(runner.folder), Ahead([]), None
    with contextlib.suppress(StopIteration):
        asked = next(procedure)
        while True:
            records: list[Record] = []
            if isinstance(asked, Decisions):
                runner.folder.note_decisions(asked)
            elif isinstance(asked, Phase):
                runner.progress.phase(asked)
            elif isinstance(asked, FilmSpec):
                film = asked
            elif isinstance(asked, Ahead):
                ahead = asked
            else:
                records, ahead = runner.run(asked, ahead.trials), Ahead([])
            asked = procedure.send(records)
    runner.folder.note_decisions(Decisions(finished=True))
    return film


def _is_in_process(plan: Plan, options: Options) -> bool:
    """Tell whether trials run in this process, where no time limit could stop them."""
    return plan.in_process and options.trial_time is None


def _pool(plan: Plan, options: Options) -> WorkerPool:
    if _is_in_process(plan, options):
        return ThisProcess()
    if plan.in_process:
        return Workers(1, options.trial_time)
    if options.cluster is not None:
        return Cluster(options.cluster, options.trial_time)
    device = choose("device", options.device, DEVICES)
    workers = workers_on_gpus(plan, workers_in_memory(plan, options.cores), device)
    return Workers(workers, options.trial_time)


def versions() -> dict[str, str]:
    found = {"longstride": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def _warn_of_settled(folder: RunFolder, settled: list[str]) -> None:
    if failed := folder.failed(settled):
        logger.warning(
            "Runs that failed (%d) are not tried again, since this study has decided without "
            "them. To try one again, which may change the outcome, delete its file, such as %s.",
            *(len(failed), folder.file(f"{failed[0]}.json")),
        )


def _warn_if_smaller(folder: RunFolder, plan: Plan) -> None:
    try:
        before = len(folder.asked())
    except InputError:  # a damaged plan is about to be written anew
        return
    if before > plan.runs:
        logger.warning(
            "%s held %d runs, and its report will now show only these %d. The other trials are "
            "kept: run the larger study again to see them.",
            *(folder.path, before, plan.runs),
        )
