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
    is_deterministic,
    known_environment,
    saved_policy,
)
from longstride.envs.actions import layers
from longstride.envs.environment import Environment
from longstride.envs.own_statistics import frozen_statistics, own_statistics, with_shared_statistics
from longstride.envs.preprocessing import Preprocessing, Wrapper
from longstride.errors import InputError
from longstride.runtime.folder import Run, open_run
from longstride.runtime.stored import restore_config
from longstride.runtime.training import WEIGHTS
from longstride.trust import only_own_code

_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")


def load_agent(found: Any, *, env: Any = None, trust: bool = False) -> Agent:
    """Return the trained agent of a `tune` or `train` result, or of its run folder.

    For `tune` it is the best of the advised side's confirmation runs.

    Args:
        found: The result, or its folder.
        env: The environment that it will play, or a vector of them in this process. If the agent
            trained under your own NormalizeObservation, that wrapper gets its statistics. The agent
            applies only those wrappers of an RL Zoo entry that `env` lacks.
        trust: Whether the folder may name any code, beyond your own and environment, wrapper and
            network classes.
    """
    run = run_of(found, "load_agent")
    record = agent_trial(run)
    spec, copies = run.folder.trial(record.key).spec, _copies_in(env)
    with only_own_code(found, trust=trust):
        config = config_to_play(spec, known_environment(run, spec))
        wrappers = _entry_wrappers(run, spec["env"], copies)
    with saved_policy(run, record, config) as policy, frozen_statistics():
        agent = Agent(
            config,
            policy,
            run.folder.read(f"{record.key}.{WEIGHTS}"),
            wrappers,
            deterministic=is_deterministic(record, policy),
            checks=not run.header.study.get("unchecked"),
        )
        agent.lacks_statistics = not _give_statistics([wrappers.env] if wrappers else [])
        if agent.lacks_statistics and env is not None:
            if not _give_statistics(copies):
                raise InputError(
                    "This agent trained under NormalizeObservation, whose statistics env can't "
                    "take. Give an environment with that wrapper where training had it, or a "
                    "SyncVectorEnv or DummyVecEnv of such environments."
                )
            agent.lacks_statistics = False
    return agent


def run_of(found: Any, caller: str) -> Run:
    """Open the run folder of a result, or the folder that is given."""
    folder = getattr(found, "folder", found)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"{caller} takes a result of tune or train, or its folder, not {found!r}.")
    return open_run(Path(folder).expanduser())


def config_to_play(spec: Mapping[str, Any], env: Environment) -> RunConfig:
    """Restore a training. Play needs no schedules, whose code may not be found again."""
    settings = dict(spec["settings"])
    for name in _SCHEDULES:
        if isinstance(settings.get(name), dict):
            settings[name] = 0.1
    return restore_config({**spec, "settings": settings}, env)


def _copies_in(env: Any) -> list[gym.Env]:
    """Return the environment, or those of a vector that are in this process."""
    if env is None or isinstance(env, gym.Env):
        return [] if env is None else [env]
    if not hasattr(env, "num_envs"):
        raise InputError(f"env is a Gymnasium environment or a vector of them, and not {env!r}.")
    return list(getattr(env.unwrapped, "envs", []))


def _give_statistics(copies: list[gym.Env]) -> bool:
    """Give each copy the agent's statistics, and tell whether the agent now has all it needs."""
    needed = sum(name.endswith(".mean") for name in own_statistics())
    counts = {
        sum(isinstance(layer, gym.wrappers.NormalizeObservation) for layer in layers(each))
        for each in copies
    }
    if counts == {needed}:
        for each in copies:
            with_shared_statistics(each)
    return counts == {needed} or not needed


def _entry_wrappers(
    run: Run, stored: Mapping[str, Any], copies: list[gym.Env]
) -> EntryWrappers | None:
    """Return the wrappers that the agent applies itself, which begin with an RL Zoo entry's."""
    wrappers, study = Preprocessing.from_json(stored.get("preparation")).wrappers, run.header.study
    # Formats 1 and 2 don't count them, but list the wrappers that the user gave beside the file.
    unlisted = len(wrappers) - len(study.get("wrappers") or ()) if study.get("settings_file") else 0
    n_given = len(wrappers) - run.header.details.get("entry_wrappers", unlisted)
    if n_given == len(wrappers):
        return None
    if copies:
        lacking = _lacking(wrappers, copies[0])
        return EntryWrappers(lacking, copies[0]) if lacking else None
    advice = "Give load_agent env=, the environment that it will play."
    if n_given:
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


def _lacking(wrappers: tuple[Wrapper, ...], env: gym.Env) -> tuple[Wrapper, ...]:
    """Return the outer wrappers that `env` lacks, and refuse one that lacks an inner wrapper."""
    present = {type(layer).__name__ for layer in layers(env)}
    has = [plugins.name_of(each.code).rpartition(":")[2] in present for each in wrappers]
    count = has.index(False) if False in has else len(has)
    if any(has[count:]):
        raise InputError(
            f"env lacks {wrappers[count].name}, which training had beneath its other wrappers. "
            "Give it with all of them, or with none."
        )
    return wrappers[count:]
