"""Run a study file: check all of it first, and then carry out its stages in order.

`files` explains stages, and `parts` explains how they are split into run folders.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from longstride.dispatch import load, plan_of, run_plan, write_report
from longstride.errors import InputError
from longstride.inputs import check
from longstride.runtime.files import locked
from longstride.runtime.folder import Header, Identity, RunFolder
from longstride.runtime.identity import Claim, default_folder, refuse_other_study
from longstride.stages.files import StudyFile, read_study
from longstride.stages.parts import (
    StagePart,
    choose_parts,
    errors_of,
    parts_of,
    stand_in,
    without_searches,
)
from longstride.studies.launch import folder_for, refuse_if_unable, versions
from longstride.studies.plan import Plan, limit_trials
from longstride.studies.settings import COMMANDS, Options, StagesStudy, checked
from longstride.trust import HINT


class CheckedStudyFile(NamedTuple):
    """A study file that has passed every check, with the plans of the parts to run."""

    file: StudyFile
    options: Options
    scale: float | None  # the factor from `--scale`, which shrinks or enlarges every stage
    parts: list[StagePart]  # all parts of the file
    # The parts to run. A plan has a placeholder for any winner that is yet to be found.
    chosen: list[tuple[StagePart, Plan]]
    root: Path  # the study's folder, which holds the parts' run folders


def check_study(study: StagesStudy, running: Options) -> CheckedStudyFile:
    """Read a study file, check all its stages, and plan the selected ones, without writing to disk.

    `running` has the options that the caller gave, which take precedence over the file's. A
    selected stage that needs an earlier stage's winner raises InputError, unless that stage has
    finished or is selected too.
    """
    given = {key: value for key, value in study if key in study.model_fields_set}
    overriding = ("seed", "settings", "env_args", "unchecked")
    file = read_study(study.study, {key: given.get(key) for key in overriding})
    file = without_searches(file) if study.published else file
    asked_options = {key: value for key, value in running if key in running.model_fields_set}
    if "cluster" in file.options.keys() - asked_options.keys() and not running.trust:
        raise InputError(
            f"{study.study} names the cluster {file.options['cluster']}, whose replies can run any "
            f"code here. Give it yourself, as --cluster. {HINT}"
        )
    options, scale = check(Options, file.options | asked_options, "option"), study.scale
    if scale is not None and not 0 < scale <= 1000:
        raise InputError(f"The scale must be above 0, such as 0.01, and not {scale}.")
    if not all(isinstance(each.values.get("scale", 1), int | float) for each in file.stages):
        raise InputError("The scale must be a number.")

    def draft(part: StagePart) -> Plan:
        """Plan and check a part, with placeholders for the winners of earlier stages."""
        with errors_of(part.stage):
            plan = _plan(part, options, scale, functools.partial(stand_in, file=file))
            refuse_if_unable(plan, options)
        return plan

    parts = parts_of(file)
    drafts = {part.path: draft(part) for part in parts}
    limit_trials(sum(plan.runs for plan in drafts.values()))
    wanted = choose_parts(parts, study.stage, study.env)
    if not file.has_stages:
        plan = draft(wanted[0])
        root = folder_for(plan, options).path
        return CheckedStudyFile(file, options, scale, parts, [(wanted[0], plan)], root)

    claim = Claim(_identity(file, scale))
    claims = {part.path: drafts[part.path].claim for part in parts if not part.needs}
    root = (
        options.out.expanduser() if options.out else default_folder(file.name, claim, claims).path
    )
    refuse_other_study(RunFolder(root), claim)
    by_path = {part.path: part for part in parts}
    chosen: list[tuple[StagePart, Plan]] = []
    for asked in wanted:
        folder = RunFolder(root / asked.path)
        # Environments that were run before stay in the stage's report.
        part = by_path[asked.path].on([*asked.envs, *_finished_envs(folder)])
        awaited = part.needs & {each.path for each, _ in chosen}
        for path in sorted(part.needs - awaited):
            if not RunFolder(root / path).decisions().finished:
                what = "variant" if by_path[path].stage.command == "tune" else "macro"
                raise InputError(
                    f"The stage {part.stage.name} needs the {what} of {path}, which has not "
                    "finished. Run that first, with the same --scale and --out."
                )
        plan = draft(part) if awaited else _plan(part, options, scale, _winners(root))
        if not awaited:
            refuse_other_study(folder, plan.claim)
        chosen.append((part, plan))
    return CheckedStudyFile(file, options, scale, parts, chosen, root)


def run_study(study: CheckedStudyFile) -> Any:
    """Run the selected parts of a checked study file in order, and return the study's result."""
    file, options, scale, parts, chosen, path = study
    if not file.has_stages:
        return run_plan(chosen[0][1], options)

    # The root is locked only here, so that other processes can run other parts meanwhile.
    root = RunFolder(path)
    with locked(path):
        envs = {part.path: list(part.envs) for part in parts}
        details = {"subject": file.name, "parts": list(envs), "envs": envs}
        identity = _identity(file, scale)
        root.begin(Header("stages", {"scale": scale or 1}, identity, details, versions()))
        root.write("study.toml", file.repeat(scale))
    for part, _ in chosen:
        plan = _plan(part, options, scale, _winners(path))
        run_plan(plan, options.model_copy(update={"out": path / part.path}))
    write_report(result := load(path))
    return result


def _plan(
    part: StagePart, options: Options, scale: float | None, winner_of: Callable[[StagePart], Any]
) -> Plan:
    """Return the plan of one part. `winner_of` gives the macro or variant of an earlier part."""
    values = part.values(winner_of)
    if scale is not None:
        values["scale"] = scale * values.get("scale", 1)
    study = checked(COMMANDS[part.stage.command], values, "key")[0]
    plan = plan_of(study, options)
    if not part.stage.name:
        return plan
    # This key lets the folder resume with other environments, since they may run one at a time.
    plan.identity.fixed["stage"] = part.stage.name
    return dataclasses.replace(plan, name=part.path)


def _winners(root: Path) -> Callable[[StagePart], Any]:
    """Return a function that loads a finished part's macro or variant from the study's folder."""

    def winner_of(source: StagePart) -> Any:
        result = load(root / source.path)
        return result.variant if source.stage.command == "tune" else result.macro

    return winner_of


def _finished_envs(folder: RunFolder) -> set[str]:
    """Return the names of the environments whose trials in a run folder have all finished."""
    records = folder.records()
    unfinished = {record.labels.env for record in records if not record.is_finished}
    return {record.labels.env for record in records} - unfinished


def _identity(file: StudyFile, scale: float | None) -> Identity:
    """Return the name, seed and scale that identify the study's top folder when it is resumed.

    Each part's own folder checks the other settings.
    """
    first = file.stages[0].values
    fixed = {"name": file.name, "scale": (scale or 1.0) * first.get("scale", 1)}
    return Identity({"kind": "stages", "seed": first.get("seed", 0), **fixed}, {})
