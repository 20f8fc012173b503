"""Carry out a study's plan: lock its run folder, start the workers, and run its trials."""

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
from longstride.runtime.folder import Header, RunFolder, StoredStudy, open_run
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
    """Raise an InputError if the plan can't run with these options, before anything is written.

    The cause may be a missing package or GPU, too little memory, code that can't be sent to
    workers, or settings that Stable-Baselines3 rejects.
    """
    if options.tensorboard:
        require_extra("tensorboard", "tensorboard")
    device = choose("device", options.device, DEVICES)
    if options.cluster is None:  # This machine says nothing about a cluster's.
        if device == "cuda":
            torch_device(device, 0, is_small=False)
        refuse_beyond_memory(plan)
    elif options.workers is not None:
        raise InputError("Give workers or a cluster, not both: a cluster has workers of its own.")
    if not _is_in_process(plan, options):
        pickled(dict(plan.study))
    sb3_configs = [each for each, _ in plan.workload if each.settings.library == "sb3"]
    for config in {(each.subject, repr(each.settings)): each for each in sb3_configs}.values():
        from longstride.integrations.sb3 import check_sb3_settings

        check_sb3_settings(config)


def folder_for(plan: Plan, options: Options) -> RunFolder:
    """Return the study's run folder, which is `--out` or a default one, without writing anything.

    This raises an InputError if `--out` holds another study.
    """
    if options.out is None:
        return default_folder(plan.name, plan.claim)
    folder = RunFolder(options.out.expanduser())
    refuse_other_study(folder, plan.claim)
    return folder


def carry_out(plan: Plan, options: Options, read: Callable[[StoredStudy], R]) -> R:
    """Run or resume a study in its run folder, and return its result.

    `read` builds the result from the folder's contents. The plan's output files, such as
    `variant.json`, and the agent's film are written too.
    """
    refuse_if_unable(plan, options)
    folder, study = folder_for(plan, options), plan.study
    notes = [*environment_notes(plan), *idle_notes(plan)]
    study_file = study_toml(study) if study.kind in COMMANDS else None
    with contextlib.closing(_pool(plan, options)) as pool, locked(folder.path):
        refuse_other_study(folder, plan.claim)  # Check again, this time under the lock.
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
    """Render the trained agent's GIF in a worker process, and ignore any failure.

    The study is complete by then, so a failure costs only the film.
    """
    film_pool = Workers(1) if isinstance(pool, ThisProcess) else pool
    with contextlib.suppress(InputError, StudyError, OSError), contextlib.ExitStack() as stack:
        if film_pool is not pool:
            stack.callback(film_pool.close)
        try_to_film(spec, folder, film_pool)


def say(lines: Iterable[str]) -> None:
    """Print lines to stderr, with control characters escaped."""
    sys.stderr.writelines(f"{printable(line)}\n" for line in lines)


def _drive(plan: Plan, runner: Runner) -> FilmSpec | None:
    """Run the plan's procedure to its end, and return the film that it asks for, if any.

    Each batch of trials that the procedure yields is run, or read from the folder if it is stored,
    and the records are sent back to the procedure.
    """
    procedure, ahead, film = plan.procedure(runner.folder), Ahead([]), None
    with contextlib.suppress(StopIteration):
        request = next(procedure)
        while True:
            records: list[Record] = []
            if isinstance(request, Decisions):
                runner.folder.note_decisions(request)
            elif isinstance(request, Phase):
                runner.progress.phase(request)
            elif isinstance(request, FilmSpec):
                film = request
            elif isinstance(request, Ahead):
                ahead = request
            else:
                records, ahead = runner.run(request, ahead.trials), Ahead([])
            request = procedure.send(records)
    runner.folder.note_decisions(Decisions(finished=True))
    return film


def _is_in_process(plan: Plan, options: Options) -> bool:
    """Tell whether trials run in this process. With a time limit they can't, as it needs a kill."""
    return plan.in_process and options.trial_time is None


def _pool(plan: Plan, options: Options) -> WorkerPool:
    """Return the pool for this study: this process, a Dask cluster, or local workers."""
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
    """Return the versions of Longstride, Python and the installed libraries that trials may use."""
    installed = {"longstride": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed[library] = importlib.metadata.version(library)
    return installed


def _warn_of_settled(folder: RunFolder, settled: list[str]) -> None:
    """Warn that some failed runs won't be tried again, since the study has decided without them."""
    if failed := folder.failed(settled):
        logger.warning(
            "Runs that failed (%d) are not tried again, since this study has decided without "
            "them. To try one again, which may change the outcome, delete its file, such as %s.",
            *(len(failed), folder.file(f"{failed[0]}.json")),
        )


def _warn_if_smaller(folder: RunFolder, plan: Plan) -> None:
    """Warn if the folder's last study had more runs than this one, as the report will shrink."""
    try:
        before = len(folder.asked())
    except InputError:  # A damaged plan is about to be written anew.
        return
    if before > plan.runs:
        logger.warning(
            "%s held %d runs, and its report will now show only these %d. The other trials are "
            "kept: run the larger study again to see them.",
            *(folder.path, before, plan.runs),
        )
