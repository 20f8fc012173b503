"""Plan the `behavior` study, which records how a policy acts under different explorers.

An explorer decides when the agent switches between exploiting and exploring. The study trains one
agent on each environment, and saves its weights at the end of each epoch, an equal part of
training. It then runs episodes with each epoch's weights under each explorer, and stores their
traces. The policy may instead be a saved model or a world's built-in one, or the traces may come
from a file.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.envs.catalog import is_world
from longstride.envs.environment import Environment
from longstride.errors import InputError, require_extra
from longstride.exploration.explorer import refuse_persistent
from longstride.exploration.settings import (
    EXPLORERS,
    NamedExplorer,
    parse_explorer,
)
from longstride.inputs import check
from longstride.integrations.own_settings import OwnLearner
from longstride.learners import learner_name, refuse_unless_explorable, with_variant
from longstride.runtime.episodes import EpisodesSpec, LoggedSpec
from longstride.runtime.folder import Identity, RunFolder
from longstride.runtime.progress import Phase
from longstride.runtime.record import Labels
from longstride.runtime.stored import stored_config
from longstride.runtime.training import RunSpec, epoch_file, training_trial
from longstride.runtime.trial import Trial
from longstride.seeds import trial_seed
from longstride.staleness import digest
from longstride.stats.behavior import AnalysisSettings
from longstride.stats.traces import read_trace_file
from longstride.studies.configs import (
    environment_identity,
    environments_of,
    plain_config,
    variant_for,
)
from longstride.studies.plan import Plan, Procedure, limit_trials, stop_if_all_failed
from longstride.studies.routing import learner_keys, route_settings, split_by_env
from longstride.studies.settings import BehaviorStudy, Options, as_plain

if TYPE_CHECKING:
    from longstride.experiments.behavior.saved_agent import SavedAgent

# The switching paper's sizes. 700k steps of the gridworld are about its 100k episodes.
_EPISODES = {"cliffwalk": 10_000, "downwalk": 1000}
_STEPS = {"gridworld": 700_000, "atari": 2_500_000}
_EPOCHS = {"atari": 25}
_ANALYSIS = "analysis"  # the prefix of the analyses' settings
# The learner's settings that have an effect even if nothing is trained.
_EPISODE_SETTINGS = {"n_envs", "gamma", "discount", "clip_rewards", "action_masks"}


class _PolicyUnderStudy(NamedTuple):
    """The policy that is analysed on one environment, and how its episodes are to be run."""

    spec: RunSpec
    trial: Trial  # the trial that trains the policy, which is run only if `trains`
    trains: bool  # False for a saved model, or for a world's built-in policy
    explorers: dict[str, NamedExplorer]
    episodes: int  # the number of episodes for each explorer and epoch
    saved: "SavedAgent | None"


def default_learner(env: str) -> str:
    """Return the name of the learner to use by default: tabular Q on a small world, or else DQN."""
    return "q" if is_world(env) else "dqn"


def plan(study: BehaviorStudy, options: Options) -> Plan:
    """Check the settings of a `behavior` study, and return its plan.

    The plan trains the agents that need it, and then records each explorer's episodes.
    """
    if study.traces is not None:
        return _plan_logged(study, study.traces, options)
    if study.roles:
        raise InputError("Roles are for the columns of a trace file, and none is given.")
    if not study.envs:
        raise InputError("Give an environment to train on, or --traces with a file of episodes.")
    saved = _saved_agent(study, options.trust)
    envs = environments_of(study, study.envs, preprocesses=saved is None)
    asked = saved.learner if saved else study.learner
    learners = [learner_name(asked or default_learner(env.name)) for env in envs]
    if any(isinstance(each, OwnLearner) for each in learners):
        raise InputError("behavior needs saved weights and values, so it takes a built-in learner.")
    if saved and any(env.layout.has_masks for env in envs):  # Masks work with any saved policy.
        learners = [learner_name("sb3:MaskablePPO")] * len(envs)
    valid_keys = learner_keys(*learners) | {_ANALYSIS: AnalysisSettings.model_fields}
    general, by_env = split_by_env(study.settings, [env.name for env in envs])
    settings = route_settings(general, valid_keys)
    analysis = check(AnalysisSettings, settings.pop(_ANALYSIS), "analysis setting")
    policies = []
    for env, learner in zip(envs, learners, strict=True):
        own = route_settings(by_env[env.name], learner_keys(learner))[learner]
        policies.append(_policy_under_study(study, env, learner, settings[learner] | own, saved))
    trained = [policy for policy in policies if policy.trains]

    def procedure(folder: RunFolder) -> Procedure[None]:
        yield Phase("training", len(trained))
        training_records = yield [policy.trial for policy in trained]
        failed = {record.key for record in training_records if record.error}
        ready = [policy for policy in policies if policy.trial.spec.key not in failed]
        trials = [trial for policy in ready for trial in _episode_trials(policy, study.seed)]
        yield Phase("playing", len(trials))
        stop_if_all_failed((yield trials) or training_records)

    trial_counts = [(policy, policy.spec.epochs * len(policy.explorers)) for policy in policies]
    fixed = {
        "kind": "behavior",
        "settings": as_plain(settings),
        "steps": study.steps,
        "seed": study.seed,
        **environment_identity(study),
        "scale": study.scale,
        "policy": saved and digest(saved.model),
    }
    if saved and saved.statistics:
        fixed["vec_normalize"] = digest(saved.statistics)
    parts = {
        f"{name} on {policy.trial.labels.env}": {
            **policy.trial.spec.stored(),
            "played_by": stored_config(_with_explorer(policy, explorer))["explorer"],
        }
        for policy in policies
        for name, explorer in policy.explorers.items()
    }
    return Plan(
        name=f"behavior {envs[0].name}",
        study=study,
        identity=Identity(fixed, parts),
        details={
            "subject": ", ".join(env.name for env in envs),
            "analysis": analysis.model_dump(),
            "used": {policy.trial.labels.env: policy.trial.spec.stored() for policy in trained},
            "saved_agent": saved and saved.in_words,
        },
        runs=limit_trials(len(trained) + sum(count for _, count in trial_counts)),
        procedure=procedure,
        workload=[(policy.spec.config, 1) for policy in trained],
        evaluation=[
            (policy.spec.config, count * policy.episodes) for policy, count in trial_counts
        ],
        notes=tuple(note for policy in policies for note in _unused_setting_notes(study, policy)),
    )


def _unused_setting_notes(study: BehaviorStudy, policy: _PolicyUnderStudy) -> Iterator[str]:
    """Yield a note for each training setting that was given although nothing is trained."""
    if policy.trains:
        return
    config = policy.spec.config
    why = f"{config.env.name} is played by its own exploit policy. Give a learner to train one"
    given = [name for name in ("steps", "epochs", "train_explore") if getattr(study, name)]
    for name in [*given, *sorted(config.given.keys() - _EPISODE_SETTINGS)]:
        yield f"{name} has no effect: {'the policy is trained already' if policy.saved else why}."


def _policy_under_study(
    study: BehaviorStudy, env: Environment, learner: str, settings: dict, saved: "SavedAgent | None"
) -> _PolicyUnderStudy:
    """Work out the training run, epochs, explorers and number of episodes for one environment.

    Nothing is trained if there is a `saved` model, or if the environment has a built-in policy and
    the user named no learner.
    """
    steps = study.steps or _STEPS.get(env.name) or _STEPS.get(env.family)
    plain = plain_config(study.model_copy(update={"steps": steps}), env, learner, settings)
    refuse_unless_explorable(plain)
    variant = variant_for(plain, {"macro": study.macro, "explore": study.train_explore})
    config = with_variant(plain, variant)
    if saved:
        saved.refuse_unless_fits(config)
    trains = not saved and bool(study.learner or env.world is None or env.world.exploit is None)
    epochs = (study.epochs or _EPOCHS.get(env.family, 10)) if trains else 1
    if epochs > plain.steps:
        raise InputError(f"{plain.steps} steps are too few for {epochs} epochs.")
    spec = RunSpec(config, epochs)
    trial = training_trial(spec, "train", trial_seed(study.seed, "compare", 0))
    parsed = (parse_explorer(v, env.layout.action_names, variant.macros) for v in study.explore)
    explorers = {each.name: each for each in parsed}
    for each in explorers.values():
        refuse_persistent(each.settings)
    episodes = study.scaled(study.episodes or _EPISODES.get(env.name, 100))
    return _PolicyUnderStudy(spec, trial, trains, explorers, episodes, saved)


def _saved_agent(study: BehaviorStudy, trust: bool) -> "SavedAgent | None":
    """Load the model that `study.policy` names, or return None if it names none."""
    if study.policy is None:
        if study.vec_normalize or study.raw_observations:
            name = "vec_normalize" if study.vec_normalize else "raw_observations"
            raise InputError(f"{name} is about a saved model's statistics, so it needs policy.")
        return None
    if extra := study.model_fields_set & {"learner", "steps", "epochs", "train_explore"}:
        raise InputError(f"The policy is trained already, so {min(extra)} can't be given too.")
    if study.vec_normalize and study.raw_observations:
        raise InputError("Give vec_normalize or raw_observations, not both.")
    require_extra("sb3", "stable_baselines3")
    from longstride.experiments.behavior.saved_agent import read_agent

    return read_agent(study.policy, study.vec_normalize, is_raw=study.raw_observations, trust=trust)


def _episode_trials(policy: _PolicyUnderStudy, root_seed: int) -> Iterator[Trial]:
    """Yield a trial for each epoch and explorer, which runs episodes and records their traces."""
    epochs, key = policy.spec.epochs, policy.trial.spec.key
    saved = policy.saved
    files = (saved.model, saved.statistics, saved.trust) if saved else (None, None, False)
    for epoch in range(1, epochs + 1):
        weights = f"{key}.{epoch_file(epoch, epochs)}" if policy.trains else None
        for name, explorer in policy.explorers.items():
            # Explorers get seeds of their own, since their episodes are tested as independent.
            seed = trial_seed(root_seed, "evaluate", epoch, series=int.from_bytes(name.encode()))
            config = dataclasses.replace(_with_explorer(policy, explorer), seed=seed)
            labels = Labels(
                "episodes",
                config.env.name,
                macro=policy.trial.labels.macro,
                explore=name,
                epoch=epoch,
                seed=seed,
            )
            yield Trial(EpisodesSpec(config, weights, policy.episodes, *files), labels)


def _with_explorer(policy: _PolicyUnderStudy, explorer: NamedExplorer) -> RunConfig:
    """Return the policy's training configuration, with `explorer` in place of its own."""
    config = policy.spec.config
    variant = dataclasses.replace(config.variant, explorer=explorer)
    return dataclasses.replace(config, variant=variant)


def _plan_logged(study: BehaviorStudy, path: Path, options: Options) -> Plan:
    """Return the plan of a study that analyses the episodes in a user's trace file."""
    if extra := sorted(study.model_fields_set - {"traces", "roles", "settings", "seed"}):
        raise InputError(f"The traces hold their own episodes, so {extra[0]} can't be given too.")
    settings = route_settings(study.settings, {_ANALYSIS: AnalysisSettings.model_fields})
    analysis = check(AnalysisSettings, settings[_ANALYSIS], "analysis setting")
    trials = []
    for (policy, env, epoch), traces in read_trace_file(path.expanduser(), study.roles).items():
        name = policy.lower() if policy.lower() in EXPLORERS else policy
        trials.append(Trial(LoggedSpec(traces), Labels("episodes", env, explore=name, epoch=epoch)))

    def procedure(folder: RunFolder) -> Procedure[None]:
        yield trials

    # The path is part of a default folder's identity, so two files of one name get two folders.
    place = {} if options.out else {"path": str(path.expanduser().resolve())}
    return Plan(
        name=f"behavior {path.stem}",
        study=study,
        identity=Identity({"kind": "behavior", "traces": path.name} | place, {}),
        details={"subject": path.name, "analysis": analysis.model_dump()},
        runs=limit_trials(len(trials)),
        procedure=procedure,
        in_process=True,
    )
