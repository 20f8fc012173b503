"""Train, and then play each epoch's policy under each explorer, for the behaviour analyses."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from longstride.analysis.behavior import AnalysisSettings
from longstride.analysis.trace_file import read_trace_file
from longstride.envs.catalog import is_world
from longstride.envs.environment import Environment
from longstride.errors import InputError
from longstride.exploration.settings import EXPLORERS, ExplorerSettings
from longstride.fingerprint import digest
from longstride.inputs import Many, PositiveCount, check
from longstride.learners.catalog import learner_name
from longstride.macros.parsing import parse_macros
from longstride.runs.episodes import Episodes, LoggedEpisodes
from longstride.runs.runner import Request, Runner, stop_if_all_failed
from longstride.runs.trial import Recipe, Trial, describe, epoch_file
from longstride.seeds import trial_seed
from longstride.studies.explorers import named_explorer, training_explorer
from longstride.studies.launch import Options
from longstride.studies.plan import Plan, TrainingStudy, as_plain, labelled, limit_trials
from longstride.studies.recipes import learner_keys, recipe_for, resolve_all, route_settings

# The post's sizes. 700k steps of the gridworld are about its 100k episodes.
_EPISODES = {"cliffwalk": 10_000, "downwalk": 1000}
_STEPS = {"gridworld": 700_000, "atari": 2_500_000}
_EPOCHS = {"atari": 25}
_ANALYSIS = "analysis"


class BehaviorStudy(TrainingStudy):
    envs: Many[Any] = ()
    learner: str | None = None
    macro: Any = None
    explore: Annotated[Many[Any], Field(min_length=1)] = ("monolithic", "switching")
    train_explore: Any = None
    epochs: Annotated[PositiveCount, Field(le=1000)] | None = None
    episodes: Annotated[PositiveCount, Field(le=10**6)] | None = None
    traces: Path | None = None
    policy: Path | None = None


class _Subject(NamedTuple):
    trial: Trial
    trains: bool
    explorers: dict[str, ExplorerSettings]
    episodes: int
    model: bytes | None


def default_learner(env: str) -> str:
    return "q" if is_world(env) else "dqn"


def plan_behavior(study: BehaviorStudy, options: Options) -> Plan:
    if study.traces is not None:
        return _plan_logged(study, study.traces)
    if not study.envs:
        raise InputError("Give an environment to train on, or --traces with a file of episodes.")
    envs = resolve_all(study.envs, study.env_args)
    if study.policy and (
        extra := study.model_fields_set & {"learner", "steps", "epochs", "train_explore"}
    ):
        raise InputError(f"The policy is trained already, so {min(extra)} can't be given too.")
    asked = "sb3:A2C" if study.policy else study.learner  # any of SB3's prepares the same way
    learners = [learner_name(asked or default_learner(env.name)) for env in envs]
    takers = learner_keys(*learners) | {_ANALYSIS: AnalysisSettings.model_fields}
    settings = route_settings(study.settings, takers)
    analysis = check(AnalysisSettings, settings.pop(_ANALYSIS), "analysis setting")
    subjects = [_subject(study, e, x, settings[x]) for e, x in zip(envs, learners, strict=True)]
    trained = [subject.trial for subject in subjects if subject.trains]

    def conduct(runner: Runner) -> None:
        runner.progress.phase("training", len(trained))
        entries = runner.run([labelled(trial, "train") for trial in trained])
        failed = {entry.key for entry in entries if entry.error}
        ready = [subject for subject in subjects if subject.trial.key not in failed]
        requests = [each for subject in ready for each in _plays(subject, study.seed)]
        runner.progress.phase("playing", len(requests))
        stop_if_all_failed(runner.run(requests) or entries)

    plays = [(s, s.trial.epochs * len(s.explorers)) for s in subjects]
    given: dict[str, Any] = {"steps": study.steps, "seed": study.seed, "env_args": study.env_args}
    given |= {"scale": study.scale, "policy": subjects[0].model and digest(subjects[0].model)}
    return Plan(
        kind="behavior",
        name=f"behavior {envs[0].name}",
        study=study,
        identity={
            "fixed": {"kind": "behavior", "settings": as_plain(settings), **given},
            "parts": {
                f"{name} on {s.trial.recipe.env.name}": s.trial.spec()
                | {"played_by": describe(each)}
                for s in subjects
                for name, each in s.explorers.items()
            },
        },
        details={
            "subject": ", ".join(env.name for env in envs),
            "analysis": analysis.model_dump(),
            "used": {trial.recipe.env.name: trial.spec() for trial in trained},
        },
        runs=limit_trials(len(trained) + sum(count for _, count in plays)),
        workload=[(trial.recipe, 1) for trial in trained],
        evaluation=[(s.trial.recipe, count * s.episodes) for s, count in plays],
        conduct=conduct,
    )


def _subject(study: BehaviorStudy, env: Environment, learner: str, settings: dict) -> _Subject:
    steps = study.steps or _STEPS.get(env.name) or _STEPS.get(env.family)
    recipe = recipe_for(env, learner, study.model_copy(update={"steps": steps}), settings)
    macros = parse_macros(study.macro, env.layout.action_names, env.name)
    model = _saved_model(study.policy, recipe, len(macros)) if study.policy else None
    trains = not model and bool(study.learner or env.world is None or env.world.exploit is None)
    epochs = (study.epochs or _EPOCHS.get(env.family, 10)) if trains else 1
    if epochs > recipe.steps:
        raise InputError(f"{recipe.steps} steps are too few for {epochs} epochs.")
    explorer = training_explorer(recipe, study.train_explore, macros)
    seed = trial_seed(study.seed, "compare", 0)
    trial = Trial(recipe, macros, seed, explorer, epochs=epochs)
    explorers = dict(named_explorer(value, env, macros) for value in study.explore)
    episodes = study.scaled(study.episodes or _EPISODES.get(env.name, 100))
    return _Subject(trial, trains, explorers, episodes, model)


def _saved_model(path: Path, recipe: Recipe, n_macros: int) -> bytes:
    from longstride.learners.sb3 import open_model

    env = recipe.env
    try:
        content = path.expanduser().read_bytes()
        policy = open_model(content)
    except Exception as error:
        raise InputError(f"{path} can't be read as a Stable-Baselines3 model: {error}") from error
    if getattr(space := policy.model.action_space, "n", None) != env.layout.n_actions + n_macros:
        raise InputError(
            f"{path} acts in {space}, but {env.name} has {env.layout.n_actions} actions and "
            f"{n_macros} macros. Give the macros that it was trained with as --macro."
        )
    with contextlib.closing(env.open([0], raw=True)) as batch:
        try:
            policy.predict(batch.observe())
        except (ValueError, AssertionError, RuntimeError) as error:
            raise InputError(f"{path} doesn't fit {env.name}'s observations: {error}") from error
    return content


def _plays(subject: _Subject, root: int) -> Iterator[Request]:
    trial, recipe = subject.trial, subject.trial.recipe
    for epoch in range(1, trial.epochs + 1):
        weights = f"{trial.key}.{epoch_file(epoch, trial.epochs)}" if subject.trains else None
        for name, explorer in subject.explorers.items():
            # Explorers get seeds of their own, since their episodes are tested as independent.
            seed = trial_seed(root, "evaluate", epoch, series=int.from_bytes(name.encode()))
            job = Episodes(
                recipe, trial.macros, weights, explorer, subject.episodes, seed, subject.model
            )
            labels = {"env": recipe.env.name, "explore": name, "epoch": epoch, "seed": seed}
            yield job, {"role": "episodes", "macro": recipe.name(trial.macros), **labels}


def _plan_logged(study: BehaviorStudy, path: Path) -> Plan:
    if extra := sorted(study.model_fields_set - {"traces", "settings", "seed"}):
        raise InputError(f"The traces hold their own episodes, so {extra[0]} can't be given too.")
    settings = route_settings(study.settings, {_ANALYSIS: AnalysisSettings.model_fields})
    analysis = check(AnalysisSettings, settings[_ANALYSIS], "analysis setting")
    requests: list[Request] = []
    for (policy, env, epoch), traces in read_trace_file(path.expanduser()).items():
        name = policy.lower() if policy.lower() in EXPLORERS else policy
        labels = {"role": "episodes", "env": env, "explore": name, "epoch": epoch}
        requests.append((LoggedEpisodes(traces), labels))
    return Plan(
        kind="behavior",
        name=f"behavior {path.stem}",
        study=study,
        identity={"fixed": {"kind": "behavior", "traces": path.name}, "parts": {}},
        details={"subject": path.name, "analysis": analysis.model_dump()},
        runs=limit_trials(len(requests)),
        workload=[],
        conduct=lambda runner: runner.run(requests),
        in_process=True,
    )
