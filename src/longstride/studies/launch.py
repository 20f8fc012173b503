"""Carry a plan out: claim its folder, start the workers, run it, and write the report."""

import contextlib
import importlib.metadata
import logging
import platform
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
from pydantic import Field

from longstride.errors import InputError, choose, require_extra
from longstride.inputs import Model
from longstride.results.loading import load
from longstride.runs.cluster import Cluster
from longstride.runs.folder import RunFolder, write_atomically
from longstride.runs.identity import default_folder, refuse_other_study
from longstride.runs.isolation import DEVICES, torch_device
from longstride.runs.pools import Pool, ThisProcess, Workers, cores
from longstride.runs.progress import Progress
from longstride.runs.runner import Runner
from longstride.studies.costs import refuse_beyond_memory
from longstride.studies.plan import Plan, study_toml
from longstride.version import __version__

_LIBRARIES = ("torch", "gymnasium", "numpy", "ale-py", "vizdoom", "stable-baselines3")

logger = logging.getLogger(__name__)


class Options(Model):
    """How a study is run. Only the rounding depends on it: by device, and by `train`'s cores."""

    out: Path | None = None
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    device: str = "auto"
    cluster: Any = None
    tensorboard: bool = False
    progress: bool = True
    checkpoints: Path | None = None
    checkpoint_every: Annotated[float, Field(gt=0)] = 120

    @property
    def cores(self) -> int:
        return self.workers or cores()


def vet(plan: Plan, options: Options) -> None:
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
    vet(plan, options)
    folder = folder_for(plan, options)
    repeat = None if plan.kind == "optimize" else study_toml(plan)
    with contextlib.closing(_pool(plan, options)) as pool, folder.lock(), folder.saving():
        refuse_other_study(folder, plan.identity)  # again, now that nobody else can write
        header = {
            "kind": plan.kind,
            "study": plan.study.plain(),
            "identity": plan.identity,
            "details": plan.details,
            "versions": versions(),
        }
        if not folder.is_unused():
            header["earlier"] = _earlier_code(folder.header(), header)
            _warn_if_smaller(folder, plan)
        folder.begin(header)
        if repeat:
            write_atomically(folder.path / "study.toml", repeat)
        with Progress(plan.name, plan.runs, shown=options.progress) as bar:
            device = choose("device", options.device, DEVICES)
            runner = Runner(
                folder,
                pool,
                bar,
                device,
                options.checkpoint_every,
                options.checkpoints,
                options.tensorboard,
            )
            plan.conduct(runner)
            runner.decide(finished=True)
        if report:
            from longstride.report.build import write_report  # Matplotlib is slow to import

            result = write_report(folder.path)
        else:
            result = load(folder.path)
    for warning in result.warnings:
        logger.warning(warning)
    return result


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


def _earlier_code(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Changes that every later result must name, but that are no reason to throw trials away."""
    changes = [
        f"{library} {version}"
        for library, version in old["versions"].items()
        if new["versions"].get(library, version) != version
    ]
    if old["details"].get("fitness_code") != new["details"].get("fitness_code"):
        changes.append("other code in the fitness function")
    return list(dict.fromkeys([*old.get("earlier", []), *changes]))


def _warn_if_smaller(folder: RunFolder, plan: Plan) -> None:
    if (before := sum("trial" in line for line in folder.plan())) > plan.runs:
        logger.warning(
            "%s held %d runs, and its report will now show only these %d. The other trials are "
            "kept: run the larger study again to see them.",
            *(folder.path, before, plan.runs),
        )
