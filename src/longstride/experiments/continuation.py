"""Load the agent in a `tune` or `train` folder, so that `train --continue-from` can train it on.

That folder is only read, and never changed.
"""

import dataclasses
from typing import Any, NamedTuple

from longstride.agents.trainer import RunConfig
from longstride.deploy.saved import agent_trial, environment_as_trained, environment_for_networks
from longstride.envs.environment import Environment
from longstride.envs.stored_spaces import as_stored
from longstride.errors import InputError
from longstride.learners import with_settings
from longstride.runtime.folder import open_run
from longstride.runtime.stored import restore_config
from longstride.runtime.training import STATE, SavedState
from longstride.staleness import digest
from longstride.studies.routing import learner_keys, route_settings
from longstride.studies.settings import TrainStudy, refuse_inexact, task_of

# These come from the folder, since the agent's weights, statistics and replay are shaped by them.
_FIXED_FLAGS = ["learner", "macro", "repeat", "durations", "explore", "variant", "settings_file"]
_FIXED_FLAGS += ["wrappers", "actions", "rescale"]
_FIXED_SETTINGS = {"network", "net_arch", "policy", "policy_kwargs", "history", "optimizer"}
_FIXED_SETTINGS |= {"normalize", "normalize_reward", "n_envs", "step_unit", "unit_features"}


class Continuation(NamedTuple):
    """What is needed to go on training a saved agent."""

    config: RunConfig  # Its `steps` are the steps that the agent has been trained for so far.
    state: SavedState  # the trainer's saved state, with the weights, optimiser and replay buffer
    entry_wrappers: int  # how many of the first wrappers came from an RL Zoo settings file


def continuation_of(study: TrainStudy) -> Continuation:
    """Load the configuration and saved state of the agent in `study.continue_from`.

    The study's settings are applied to the configuration. A change that the saved state can't take,
    such as another network or observation space, raises InputError.
    """
    assert study.continue_from is not None
    for name in _FIXED_FLAGS:
        if getattr(study, name) not in (None, (), TrainStudy.model_fields[name].default):
            raise InputError(f"The agent goes on as it was trained, so {name} can't be given too.")
    run = open_run(study.continue_from.expanduser())
    record = agent_trial(run)
    trial = run.folder.trial(record.key)
    if STATE not in trial.files:
        raise InputError(
            f"{run.folder.path} is from an earlier Longstride, which kept no optimiser or replay, "
            "so its agent can't go on. Train one anew with longstride train."
        )
    details = run.header.details
    if task_of(study.env) == task_of(trial.spec["env"]["name"]):
        refuse_inexact(details["inexact_args"], study.env_args)
    env = environment_as_trained(trial.spec["env"], study.env, study.env_args)
    _refuse_other_spaces(environment_for_networks(run, trial.spec), env)
    config = restore_config(trial.spec, env)
    changes = route_settings(study.settings, learner_keys(config.learner))[config.learner]
    changed = with_settings(config, changes)
    for name in sorted(_FIXED_SETTINGS & changes.keys()):
        if getattr(changed.settings, name) != getattr(config.settings, name):
            raise InputError(f"The agent's saved state depends on {name}, so that can't change.")
    content = run.folder.read(f"{record.key}.{STATE}")
    if explorer := config.variant.explorer:  # The stored spec lacks the explorer's name.
        named = explorer._replace(name=record.labels.explore or "")
        changed = dataclasses.replace(
            changed, variant=dataclasses.replace(changed.variant, explorer=named)
        )
    return Continuation(changed, SavedState(digest(content), content), details["entry_wrappers"])


def _refuse_other_spaces(old: Environment, new: Environment) -> None:
    """Raise InputError if two environments differ in their observation or action space."""
    for name, was, now in zip(("observation", "action"), _spaces(old), _spaces(new), strict=True):
        if was != now:
            raise InputError(
                f"The agent can't go on with another {name} space. It was trained on {old.name}, "
                f"which has {was}, but {new.name} has {now}."
            )


def _spaces(env: Environment) -> tuple[Any, Any]:
    """Return an environment's observation and action spaces, in a form that can be compared.

    Two spaces are equal in this form if an agent that was trained on one can use the other.
    """
    if env.spaces is None:
        return f"the shape {env.layout.shape}", f"the actions {', '.join(env.layout.action_names)}"
    return as_stored(env.spaces.observations), as_stored(env.spaces.actions)
