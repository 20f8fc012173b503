"""Carry a plan out: claim its folder, start the workers, run it, and write the report."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import platform
import sys
from collections.abc import Iterable
from typing import Any

from longstride.errors import InputError, choose, printable, require_extra
from longstride.studies.hints import hints
from longstride.studies.loading import load, write_report
from longstride.studies.memory import refuse_beyond_memory, workers_in_memory, workers_on_gpus
from longstride.studies.notes import environment_notes, start_lines
from longstride.studies.plan import Ahead, Forecast, Phase, Plan, study_toml
from longstride.studies.registry import COMMANDS
from longstride.studies.settings import Options
from longstride.trials.cluster import Cluster
from longstride.trials.decisions import Decisions
from longstride.trials.folder import Header, RunFolder
from longstride.trials.identity import carried_on, default_folder, doubts, refuse_other_study
from longstride.trials.isolation import DEVICES, torch_device
from longstride.trials.ledger import settle_failures
from longstride.trials.pools import Pool, ThisProcess, Workers
from longstride.trials.progress import Progress
from longstride.trials.record import Record
from longstride.trials.runner import Runner
from longstride.trials.worker import pickled
from longstride.version import __version__

_LIBRARIES = (
    "torch",
    "gymnasium",
    "numpy",
    "ale-py",
    "vizdoom",
    "envpool",
    "stable-baselines3",
    "sb3-contrib",
)
_LOST_HEADER = "settings and versions that are unknown, as its study.json was lost"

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


def folder_for(plan: Plan, options: Options) -> RunFolder:
    """The study's folder, unless that holds another study. This changes nothing on disk."""
    if options.out is None:
        return default_folder(plan.name, plan.identity)
    folder = RunFolder(options.out.expanduser())
    refuse_other_study(folder, plan.identity)
    return folder


def carry_out(plan: Plan, options: Options, *, report: bool = True) -> Any:
    refuse_if_unable(plan, options)
    folder, study = folder_for(plan, options), plan.study
    details = plan.details | {"environment_notes": environment_notes(plan), "notes": plan.notes}
    header = Header(study.kind, study.plain(), plan.identity, details, versions())
    study_file = study_toml(study) if study.kind in COMMANDS else None
    with contextlib.closing(_pool(plan, options)) as pool, folder.lock():
        refuse_other_study(folder, plan.identity)  # again, now that nobody else can write
        if folder.has_lost_header():
            header = dataclasses.replace(header, earlier=(_LOST_HEADER,))
        elif not folder.is_unused():
            header = _continuing(folder.header(), header)
            _warn_if_smaller(folder, plan)
        settled = settle_failures(folder)
        _warn_of_settled(folder, settled)
        folder.begin(header)
        if study_file:
            folder.write("study.toml", study_file)
        if options.progress:
            say([*start_lines(plan), *hints(plan, options)])
        with Progress(plan.name, plan.runs, shown=options.progress and plan.runs > 0) as progress:
            runner = Runner(
                folder,
                pool,
                progress,
                choose("device", options.device, DEVICES),
                options.checkpoint_every,
                options.checkpoints,
                options.tensorboard,
                settled,
            )
            _drive(plan, runner)
        settle_failures(folder)
        result = load(folder.path)
        for name, content in plan.outputs(result).items():
            folder.write(name, content)
        if report:
            write_report(result)
    for warning in result.warnings:
        logger.warning(printable(warning))
    return result


def say(lines: Iterable[str]) -> None:
    sys.stderr.writelines(f"{printable(line)}\n" for line in lines)


def _drive(plan: Plan, runner: Runner) -> None:
    """Answer each batch with its records. A resumed study is answered from its folder."""
    plan.fit_to_pool(runner.folder, runner.pool.width)
    course, ahead = plan.course(runner.folder), Ahead([])
    with contextlib.suppress(StopIteration):
        asked = next(course)
        while True:
            records: list[Record] = []
            if isinstance(asked, Decisions):
                runner.folder.note_decisions(asked)
            elif isinstance(asked, Phase):
                runner.progress.phase(asked.name, asked.runs)
            elif isinstance(asked, Forecast):
                runner.progress.expect(asked.runs_left, asked.text)
            elif isinstance(asked, Ahead):
                ahead = asked
            else:
                records, ahead = runner.run(asked, ahead.trials), Ahead([])
            asked = course.send(records)
    runner.folder.note_decisions(Decisions(finished=True))


def _is_in_process(plan: Plan, options: Options) -> bool:
    """Only a trial in another process can be stopped at a time limit."""
    return plan.in_process and options.trial_time is None


def _pool(plan: Plan, options: Options) -> Pool:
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


def _continuing(old: Header, new: Header) -> Header:
    """With the changes that every later result must name, but that cost no trials."""
    changes = [
        f"{library} {version}"
        for library, version in old.versions.items()
        if new.versions.get(library, version) != version
    ]
    if old.details.get("fitness_code") != new.details.get("fitness_code"):
        changes.append("other code in the fitness function")
    earlier = tuple(dict.fromkeys([*old.earlier, *changes, *doubts(old.identity, new.identity)]))
    identity = carried_on(old.identity, new.identity)
    return dataclasses.replace(new, identity=identity, earlier=earlier)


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
