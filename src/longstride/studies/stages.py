"""Run a study file: check all of it, and then carry out its stages in order."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longstride.envs.catalog import resolve
from longstride.errors import InputError, choose, fold
from longstride.inputs import check
from longstride.macros.parsing import parse_macros, spell
from longstride.results.loading import load
from longstride.runs.folder import RunFolder, write_atomically
from longstride.runs.identity import Identity, default_folder, refuse_other_study
from longstride.studies.catalog import prepare
from longstride.studies.files import Stage, StudyFile, map_macros, read_study
from longstride.studies.launch import Options, carry_out, folder_for, versions, vet
from longstride.studies.plan import Plan, limit_trials

_REFERENCE = "stage:"


class Part(NamedTuple):
    """What has a run folder of its own: a stage, or a search or training on one environment."""

    stage: Stage
    envs: dict[str, Any]  # as written, by their proper names
    path: str  # within the study's folder


class Checked(NamedTuple):
    """A study file that has passed every check."""

    file: StudyFile
    options: Options
    scale: float | None
    parts: list[Part]  # all of them
    chosen: list[tuple[Part, Plan]]  # a plan that awaits a search's macro has a stand-in for it
    root: Path

    def prepare(self, part: Part, found: Callable[[Part], Sequence[str]]) -> tuple[Plan, Options]:
        """`found` gives the macro of an earlier search."""
        values = _with_macros(part, self.parts, found)
        envs = list(part.envs.values())
        values.pop("env", None)
        values |= (
            {"env": envs[0]}
            if part.stage.command in ("search", "train")
            else {"envs": envs or None}
        )
        if self.scale is not None:
            values["scale"] = self.scale * values.get("scale", 1)
        out = self.root / part.path if part.stage.name else self.options.out
        plan, options = prepare(
            part.stage.command, values | dict(self.options) | {"out": out}, "key"
        )
        if part.stage.name:  # its environments may be run one at a time, in any order
            plan.identity["fixed"]["stage"] = part.stage.name
        return dataclasses.replace(plan, name=part.path or plan.name), options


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
    file = _without_searches(file) if published else file
    given = {key: value for key, value in running.items() if value is not None}
    options = check(Options, file.options | given, "option")
    if scale is not None and not 0 < scale <= 1000:
        raise InputError(f"The scale must be above 0, such as 0.01, and not {scale}.")
    parts = [part for each in file.stages for part in _parts(each)]
    if not all(isinstance(each.values.get("scale", 1), int | float) for each in file.stages):
        raise InputError("The scale must be a number.")
    identity = _identity(file, scale)
    root = options.out.expanduser() if options.out else default_folder(file.name, identity).path
    checked = Checked(file, options, scale, parts, [], root)
    limit_trials(sum(_check_part(checked, part).runs for part in parts))

    if file.stages[0].name:
        refuse_other_study(RunFolder(root), identity)
    for part in _choose(parts, stage, env):
        earlier = {each.path for each, _ in checked.chosen}
        needs = {need.path for need in _needs(part, parts)}
        if missing := sorted(path for path in needs - earlier if not _is_finished(root / path)):
            raise InputError(
                f"The stage {part.stage.name} needs the macro of {missing[0]}, which has not "
                "finished. Run that first, with the same --scale and --out."
            )
        if needs & earlier:
            plan = _check_part(checked, part)
        else:
            plan, its_options = checked.prepare(part, lambda need: load(root / need.path).macro)
            folder_for(plan, its_options)
        checked.chosen.append((part, plan))
    if not file.stages[0].name:
        return checked._replace(root=folder_for(checked.chosen[0][1], options).path)
    return checked


def run_study(checked: Checked) -> Any:
    root = RunFolder(checked.root)

    def run_part(part: Part) -> Any:
        return carry_out(*checked.prepare(part, lambda need: load(root.path / need.path).macro))

    if checked.file.stages[0].name is None:
        return run_part(checked.chosen[0][0])
    from longstride.report.build import write_report  # Matplotlib is slow to import

    # Only its parts are locked while they run, so that several processes can share a study.
    with root.lock():
        details = {"subject": checked.file.name, "parts": [part.path for part in checked.parts]}
        identity = _identity(checked.file, checked.scale)
        header = {"kind": "stages", "study": {"scale": checked.scale or 1}, "identity": identity}
        root.begin(header | {"details": details, "versions": versions()})
        write_atomically(root.path / "study.toml", checked.file.repeat(checked.scale))
    for part, _ in checked.chosen:
        run_part(part)
    return write_report(root.path)


def _without_searches(file: StudyFile) -> StudyFile:
    """The study with the paper's macros in place of those that its genetic searches would find."""
    skipped = {
        fold(f"{_REFERENCE}{stage.name}"): stage
        for stage in file.stages
        if stage.name and stage.command == "search" and stage.values.get("strategy") == "genetic"
    }
    if not skipped or len(skipped) == len(file.stages):
        raise InputError("--published stands in for genetic search stages that later stages use.")

    def replace(text: str) -> str:
        stage = skipped.get(fold(text))
        return f"published:{stage.values.get('learner', 'a2c')}" if stage else text

    stages = []
    for stage in [stage for stage in file.stages if stage not in skipped.values()]:
        values = map_macros(stage.values, replace)
        if fold(str(length := values.get("max_length"))) in skipped:
            values["max_length"] = len(spell(replace(str(length)), values["env"])[0])
        stages.append(dataclasses.replace(stage, values=values))
    return dataclasses.replace(file, name=f"{file.name}-published", stages=stages)


def _identity(file: StudyFile, scale: float | None) -> Identity:
    """Each stage's own folder guards the rest."""
    first = file.stages[0].values
    fixed = {"name": file.name, "scale": (scale or 1.0) * first.get("scale", 1)}
    return {"fixed": {"kind": "stages", "seed": first.get("seed", 0), **fixed}, "parts": {}}


def _parts(stage: Stage) -> Iterator[Part]:
    written = stage.values.get("env", [])
    try:
        envs = {
            resolve(each, stage.values.get("env_args")).name: each
            for each in (written if isinstance(written, list) else [written])
        }
        if not envs and "traces" not in stage.values:
            raise InputError("The key env is missing.")
    except InputError as error:
        raise _placed(error, stage) from None
    if stage.command in ("compare", "behavior") or len(envs) == 1:
        yield Part(stage, envs, stage.name or "")
    elif stage.name is None:
        raise InputError(f"To {stage.command} on several environments, put it in a [[stage]].")
    else:
        for name, each in envs.items():
            yield Part(stage, {name: each}, f"{stage.name}/{re.sub(r'[^A-Za-z0-9-]+', '-', name)}")


def _check_part(checked: Checked, part: Part) -> Plan:
    def stand_in(need: Part) -> Sequence[str]:
        [(name, written)] = need.envs.items()
        actions = resolve(written, need.stage.values.get("env_args")).layout.action_names
        for each in part.envs if len(_searches(need.stage, checked.parts)) == 1 else [name]:
            target = resolve(part.envs[each], part.stage.values.get("env_args"))
            parse_macros([actions], target.layout.action_names, each)  # any of them may be found
        number = checked.file.stages.index(need.stage)
        return actions[number % len(actions)], actions[number // len(actions) % len(actions)]

    try:
        plan, options = checked.prepare(part, stand_in)
        vet(plan, options)
    except InputError as error:
        raise _placed(error, part.stage) from None
    return plan


def _placed(error: InputError, stage: Stage) -> InputError:
    return InputError(f"In the stage {stage.name}: {error}") if stage.name else error


def _searches(stage: Stage, parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.stage is stage]


def _with_macros(
    part: Part, parts: Sequence[Part], found: Callable[[Part], Sequence[str]]
) -> dict[str, Any]:
    """The stage's values, with each `stage:NAME` replaced by its macro for each environment."""
    stages = [each.stage for each in parts]
    earlier = {s.name or "": s for s in stages[: stages.index(part.stage)] if s.command == "search"}

    def replace(text: str) -> Any:
        if not text.strip().lower().startswith(_REFERENCE):
            return text
        name = choose("earlier search stage", text.partition(":")[2], earlier)
        sources = _searches(earlier[name], parts)
        macros = {}
        for env in part.envs:
            matches = [each for each in sources if env in each.envs or len(sources) == 1]
            if not matches:
                raise InputError(f"The stage {name} has no search on {env}.")
            macros[env] = list(found(matches[0]))
        return macros

    values = map_macros(part.stage.values, replace)
    if isinstance(values.get("max_length"), str) and isinstance(
        macros := replace(values["max_length"]), dict
    ):
        [values["max_length"]] = map(len, macros.values())
    return values


def _needs(part: Part, parts: Sequence[Part]) -> list[Part]:
    needs: list[Part] = []

    def note(need: Part) -> Sequence[str]:
        needs.append(need)
        return ()

    _with_macros(part, parts, note)
    return needs


def _is_finished(path: Path) -> bool:
    return bool(RunFolder(path).decisions().get("finished"))


def _choose(
    parts: Sequence[Part], stages: Sequence[str] | None, envs: Sequence[str] | None
) -> list[Part]:
    if stages:
        known = [part.stage.name for part in parts if part.stage.name]
        names = [choose("stage", name, known) for name in stages]
        parts = [part for part in parts if part.stage.name in names]
    if envs:
        spellings = {
            str(w): name for p in parts for name, written in p.envs.items() for w in (name, written)
        }
        names = [spellings[choose("environment of these stages", env, spellings)] for env in envs]
        narrowed = [p._replace(envs={n: w for n, w in p.envs.items() if n in names}) for p in parts]
        parts = [part for part in narrowed if part.envs]
    return list(parts)
