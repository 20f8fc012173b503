"""Run a study file: check all of it, and then carry out its stages in order."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longstride.errors import InputError
from longstride.inputs import check
from longstride.results.loading import load
from longstride.runs.folder import RunFolder, write_atomically
from longstride.runs.identity import Identity, default_folder, refuse_other_study
from longstride.studies.catalog import prepare
from longstride.studies.files import StudyFile, read_study
from longstride.studies.launch import Options, carry_out, folder_for, versions, vet
from longstride.studies.parts import (
    Part,
    choose_parts,
    errors_of,
    parts_of,
    stand_in,
    without_searches,
)
from longstride.studies.plan import Plan, limit_trials


class Checked(NamedTuple):
    """A study file that has passed every check."""

    file: StudyFile
    options: Options
    scale: float | None
    parts: list[Part]  # all of them
    chosen: list[tuple[Part, Plan]]  # a plan that awaits a search's macro has a stand-in for it
    root: Path


def check_study(
    source: str | Path,
    scale: float | None = None,
    stage: Sequence[str] | None = None,
    env: Sequence[str] | None = None,
    published: bool = False,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    **running: Any,
) -> Checked:
    file = read_study(source, {"seed": seed, "settings": settings, "env_args": env_args})
    file = without_searches(file) if published else file
    given = {key: value for key, value in running.items() if value is not None}
    options = check(Options, file.options | given, "option")
    if scale is not None and not 0 < scale <= 1000:
        raise InputError(f"The scale must be above 0, such as 0.01, and not {scale}.")
    if not all(isinstance(each.values.get("scale", 1), int | float) for each in file.stages):
        raise InputError("The scale must be a number.")

    def draft(part: Part) -> Plan:
        with errors_of(part.stage):
            plan = _plan(part, options, scale, functools.partial(stand_in, file=file))
            vet(plan, options)
        return plan

    parts = parts_of(file)
    drafts = {part.path: draft(part) for part in parts}
    limit_trials(sum(plan.runs for plan in drafts.values()))
    wanted = choose_parts(parts, stage, env)
    if not file.has_stages:
        plan = draft(wanted[0])
        root = folder_for(plan, options).path
        return Checked(file, options, scale, parts, [(wanted[0], plan)], root)

    identity = _identity(file, scale)
    known = {part.path: drafts[part.path].identity for part in parts if not part.needs}
    root = (
        options.out.expanduser() if options.out else default_folder(file.name, identity, known).path
    )
    refuse_other_study(RunFolder(root), identity)
    wholes = {part.path: part for part in parts}
    chosen: list[tuple[Part, Plan]] = []
    for asked in wanted:
        folder = RunFolder(root / asked.path)
        # Environments that were run before stay in the stage's report.
        part = wholes[asked.path].on([*asked.envs, *_finished_envs(folder)])
        awaited = part.needs & {each.path for each, _ in chosen}
        for path in sorted(part.needs - awaited):
            if not RunFolder(root / path).decisions().get("finished"):
                raise InputError(
                    f"The stage {part.stage.name} needs the macro of {path}, which has not "
                    "finished. Run that first, with the same --scale and --out."
                )
        plan = draft(part) if awaited else _plan(part, options, scale, _winners(root))
        if not awaited:
            refuse_other_study(folder, plan.identity)
        chosen.append((part, plan))
    return Checked(file, options, scale, parts, chosen, root)


def run_study(checked: Checked) -> Any:
    file, options, scale, parts, chosen, path = checked
    if not file.has_stages:
        return carry_out(chosen[0][1], options)
    from longstride.report.build import write_report  # Matplotlib is slow to import

    # The root is locked only here, so that other processes can run other parts meanwhile.
    root = RunFolder(path)
    with root.lock(), root.saving():
        envs = {part.path: list(part.envs) for part in parts}
        details = {"subject": file.name, "parts": list(envs), "envs": envs}
        header = {"kind": "stages", "study": {"scale": scale or 1}, "details": details}
        root.begin(header | {"identity": _identity(file, scale), "versions": versions()})
        write_atomically(path / "study.toml", file.repeat(scale))
    for part, _ in chosen:
        plan = _plan(part, options, scale, _winners(path))
        carry_out(plan, options.model_copy(update={"out": path / part.path}))
    return write_report(path)


def _plan(
    part: Part, options: Options, scale: float | None, found: Callable[[Part], Sequence[str]]
) -> Plan:
    values = part.values(found)
    if scale is not None:
        values["scale"] = scale * values.get("scale", 1)
    plan, _ = prepare(part.stage.command, values | dict(options), "key")
    if part.stage.name:  # its environments may be run one at a time, in any order
        plan.identity["fixed"]["stage"] = part.stage.name
    return dataclasses.replace(plan, name=part.path or plan.name)


def _winners(root: Path) -> Callable[[Part], Sequence[str]]:
    return lambda search: load(root / search.path).macro


def _finished_envs(folder: RunFolder) -> set[str]:
    entries = folder.entries()
    unfinished = {entry.labels.get("env", "") for entry in entries if not entry.result}
    return {entry.labels.get("env", "") for entry in entries} - unfinished


def _identity(file: StudyFile, scale: float | None) -> Identity:
    """Each stage's own folder guards the rest."""
    first = file.stages[0].values
    fixed = {"name": file.name, "scale": (scale or 1.0) * first.get("scale", 1)}
    return {"fixed": {"kind": "stages", "seed": first.get("seed", 0), **fixed}, "parts": {}}
