"""Load the agent of a run folder, and fit it to the environment that it will play."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from longstride import plugins
from longstride.agents.trainer import RunConfig
from longstride.deploy.agent import Agent
from longstride.deploy.entry_wrappers import EntryWrappers
from longstride.deploy.saved import (
    agent_trial,
    environment_as_trained,
    environment_for_networks,
    is_deterministic,
    saved_policy,
)
from longstride.envs.actions import layers
from longstride.envs.environment import Environment
from longstride.envs.own_statistics import frozen_statistics, own_statistics, with_shared_statistics
from longstride.envs.preprocessing import Preprocessing, Wrapper
from longstride.errors import InputError
from longstride.runtime.folder import StoredStudy, open_run
from longstride.runtime.stored import restore_config
from longstride.runtime.training import WEIGHTS
from longstride.trust import only_own_code

_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")


def load_agent(found: Any, *, env: Any = None, trust: bool = False) -> Agent:
    """Load the trained agent of a `tune` or `train` result, or of its run folder.

    For `tune`, the agent is the best confirmation run of whichever side is advised: the variant
    that was found, or the plain agent.

    Args:
        found: The result, or the path of its run folder.
        env: The environment that the agent will play, or a vector of them in this process. If the
            agent trained under your own NormalizeObservation, that wrapper in `env` is given the
            statistics of training. Of the wrappers that came from an RL Zoo file, the agent
            applies only those that `env` lacks.
        trust: Whether the folder may name any code to import. Without it, the folder may name only
            your own code, and classes of environments, wrappers and networks.

    Returns:
        An `Agent`, whose `predict` works as Stable-Baselines3's does. The agent applies its own
        normalisation and macros, so it plays on the plain environment.

    >>> import longstride
    >>> result = longstride.train("maze", learner="q", steps=200, seed=0, progress=False)
    >>> agent = load_agent(result)
    >>> observation, info = longstride.make_env("maze").reset(seed=0)
    >>> action, state = agent.predict(observation)
    >>> agent.action_space.contains(action)
    True
    """
    run = run_of(found, "load_agent")
    record = agent_trial(run)
    spec, envs = run.folder.trial(record.key).spec, _local_envs(env)
    with only_own_code(found, trust=trust):
        config = config_to_play(spec, environment_for_networks(run, spec))
        wrappers = _entry_wrappers(run, spec["env"], envs)
    with saved_policy(run, record, config) as policy, frozen_statistics():
        agent = Agent(
            config,
            policy,
            run.folder.read(f"{record.key}.{WEIGHTS}"),
            wrappers,
            deterministic=is_deterministic(record, policy),
            checks=not run.header.study.get("unchecked"),
        )
        # The NormalizeObservation may be among the agent's own wrappers, or else in `env`.
        agent.lacks_statistics = not _give_statistics([wrappers.env] if wrappers else [])
        if agent.lacks_statistics and env is not None:
            if not _give_statistics(envs):
                raise InputError(
                    "This agent trained under NormalizeObservation, whose statistics env can't "
                    "take. Give an environment with that wrapper where training had it, or a "
                    "SyncVectorEnv or DummyVecEnv of such environments."
                )
            agent.lacks_statistics = False
    return agent


def run_of(found: Any, caller: str) -> StoredStudy:
    """Open the run folder that `found` stands for, which is a study's result or a path.

    `caller` is the name of the public function, for the error message.
    """
    folder = getattr(found, "folder", found)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"{caller} takes a result of tune or train, or its folder, not {found!r}.")
    return open_run(Path(folder).expanduser())


def config_to_play(spec: Mapping[str, Any], env: Environment) -> RunConfig:
    """Rebuild a trial's `RunConfig` from its stored spec, for playing and not for training.

    Schedule functions are replaced by a constant, since playing doesn't use them and their code may
    no longer be importable.
    """
    settings = dict(spec["settings"])
    for name in _SCHEDULES:
        if isinstance(settings.get(name), dict):
            settings[name] = 0.1
    return restore_config({**spec, "settings": settings}, env)


def _local_envs(env: Any) -> list[gym.Env]:
    """List the single environments in `env`, which is one environment, a vector of them, or None.

    A vector whose environments are in other processes gives an empty list.
    """
    if env is None or isinstance(env, gym.Env):
        return [] if env is None else [env]
    if not hasattr(env, "num_envs"):
        raise InputError(f"env is a Gymnasium environment or a vector of them, and not {env!r}.")
    return list(getattr(env.unwrapped, "envs", []))


def _give_statistics(envs: list[gym.Env]) -> bool:
    """Give the loaded agent's statistics to the NormalizeObservation wrappers of each environment.

    The result is true if the agent needs no statistics, or if every environment has as many of
    those wrappers as training had. Otherwise it is false, and nothing is changed.
    """
    needed = sum(name.endswith(".mean") for name in own_statistics())
    counts = {
        sum(isinstance(layer, gym.wrappers.NormalizeObservation) for layer in layers(each))
        for each in envs
    }
    if counts == {needed}:
        for each in envs:
            with_shared_statistics(each)
    return counts == {needed} or not needed


def _entry_wrappers(
    run: StoredStudy, stored: Mapping[str, Any], envs: list[gym.Env]
) -> EntryWrappers | None:
    """Return the wrappers that the agent must apply itself, or None if there are none.

    Only an agent whose wrappers came from an RL Zoo entry applies any. It applies those that `envs`
    lack or, if the user gave no environment, all of them. `stored` is the "env" part of the trial's
    spec.
    """
    wrappers, study = Preprocessing.from_json(stored.get("preparation")).wrappers, run.header.study
    # Folders of formats 1 and 2 don't count the entry's wrappers, but do list the user's own.
    unlisted = len(wrappers) - len(study.get("wrappers") or ()) if study.get("settings_file") else 0
    n_user_wrappers = len(wrappers) - run.header.details.get("entry_wrappers", unlisted)
    if n_user_wrappers == len(wrappers):
        return None
    if envs:
        missing = _missing_wrappers(wrappers, envs[0])
        return EntryWrappers(missing, envs[0]) if missing else None
    advice = "Give load_agent env=, the environment that it will play."
    if n_user_wrappers:
        raise InputError(
            f"This agent trained with {wrappers[-1].name} around the wrappers of an RL Zoo entry, "
            f"so it must know which of them your environment has. {advice}"
        )
    try:
        maker = environment_as_trained(stored, stored["name"]).maker
    except InputError as error:
        raise InputError(f"{error} {advice}") from error
    assert maker is not None
    with contextlib.closing(maker()) as plain:
        return EntryWrappers(wrappers, plain)


def _missing_wrappers(wrappers: tuple[Wrapper, ...], env: gym.Env) -> tuple[Wrapper, ...]:
    """Return the outer wrappers of training that `env` lacks, judging by their class names.

    An InputError is raised if `env` lacks an inner wrapper but has one that goes outside it.
    """
    present = {type(layer).__name__ for layer in layers(env)}
    is_present = [plugins.name_of(each.code).rpartition(":")[2] in present for each in wrappers]
    count = is_present.index(False) if False in is_present else len(is_present)
    if any(is_present[count:]):
        raise InputError(
            f"env lacks {wrappers[count].name}, which training had beneath its other wrappers. "
            "Give it with all of them, or with none."
        )
    return wrappers[count:]
