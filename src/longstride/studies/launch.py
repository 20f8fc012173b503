"""Carry a plan out: claim its folder, start the workers, run it, and write the report."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import platform
import sys
from typing import Any

import cloudpickle

from longstride.errors import InputError, choose, require_extra
from longstride.studies.costs import refuse_beyond_memory
from longstride.studies.loading import load, write_report
from longstride.studies.notes import environment_notes, start_lines
from longstride.studies.plan import Forecast, Phase, Plan, study_toml
from longstride.studies.registry import COMMANDS
from longstride.studies.settings import Options
from longstride.trials.cluster import Cluster
from longstride.trials.decisions import Decisions
from longstride.trials.folder import Header, RunFolder, write_atomically
from longstride.trials.identity import carried_on, default_folder, doubts, refuse_other_study
from longstride.trials.isolation import DEVICES, torch_device
from longstride.trials.pools import Pool, ThisProcess, Workers
from longstride.trials.progress import Progress
from longstride.trials.record import Record
from longstride.trials.runner import Runner
from longstride.version import __version__

_LIBRARIES = (
    "torch",
    "gymnasium",
    "numpy",
    "ale-py",
    "vizdoom",
    "stable-baselines3",
    "sb3-contrib",
)

logger = logging.getLogger(__name__)


def refuse_if_unable(plan: Plan, options: Options) -> None:
    """Refuse what can't run here."""
    if options.tensorboard:
        require_extra("tensorboard", "tensorboard")
    device = choose("device", options.device, DEVICES)
    if options.cluster is None:  # a cluster's machines are not this one
        if device == "cuda":
            torch_device(device, 0, is_small=False)
        refuse_beyond_memory(plan, options.cores)
    elif options.workers is not None:
        raise InputError("Give workers or a cluster, not both: a cluster has workers of its own.")
    if not plan.in_process:
        try:
            cloudpickle.dumps(dict(plan.study))
        except Exception as error:
            raise InputError(
                f"Your code can't be sent to the workers ({error}). Make what it needs inside "
                "the function, instead of capturing it."
            ) from error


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
    with contextlib.closing(_pool(plan, options)) as pool, folder.lock(), folder.saving():
        refuse_other_study(folder, plan.identity)  # again, now that nobody else can write
        if not folder.is_unused():
            header = _continuing(folder.header(), header)
            _warn_if_smaller(folder, plan)
        folder.begin(header)
        if study_file:
            write_atomically(folder.path / "study.toml", study_file)
        if options.progress:
            sys.stderr.writelines(f"{line}\n" for line in start_lines(plan))
        with Progress(plan.name, plan.runs, shown=options.progress and plan.runs > 0) as progress:
            runner = Runner(
                folder,
                pool,
                progress,
                choose("device", options.device, DEVICES),
                options.checkpoint_every,
                options.checkpoints,
                options.tensorboard,
            )
            _drive(plan, runner)
        result = load(folder.path)
        for name, content in plan.outputs(result).items():
            write_atomically(folder.path / name, content)
        if report:
            write_report(result)
    for warning in result.warnings:
        logger.warning(warning)
    return result


def _drive(plan: Plan, runner: Runner) -> None:
    """Answer each batch with its records. A resumed study is answered from its folder."""
    course = plan.course(runner.folder)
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
            else:
                records = runner.run(asked)
            asked = course.send(records)
    runner.folder.note_decisions(Decisions(finished=True))


def _pool(plan: Plan, options: Options) -> Pool:
    if plan.in_process:
        return ThisProcess()
    return Workers(options.cores) if options.cluster is None else Cluster(options.cluster)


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


def _warn_if_smaller(folder: RunFolder, plan: Plan) -> None:
    if (before := len(folder.asked())) > plan.runs:
        logger.warning(
            "%s held %d runs, and its report will now show only these %d. The other trials are "
            "kept: run the larger study again to see them.",
            *(folder.path, before, plan.runs),
        )
