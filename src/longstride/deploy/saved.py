"""Open a trained policy that a run folder holds."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from longstride import plugins
from longstride import variant as variant_file
from longstride.agents.policy import Policy
from longstride.agents.trainer import RunConfig, Trainer, load_weights
from longstride.envs.catalog import EnvLike, resolve
from longstride.envs.environment import Environment
from longstride.envs.preprocessing import Preprocessing
from longstride.envs.stored_spaces import hollow_environment
from longstride.envs.users import PreprocessingOptions
from longstride.errors import InputError
from longstride.learners import LEARNERS
from longstride.runtime.folder import Run
from longstride.runtime.record import Labels, Record, with_role
from longstride.runtime.training import WEIGHTS, new_trainer
from longstride.runtime.trial import Workspace
from longstride.studies.settings import task_of
from longstride.variant import origin_of


def with_weights(run: Run) -> list[Record]:
    """Return the trials whose weights are in the folder, or refuse a folder without any."""
    folder = run.folder
    if parts := run.header.details.get("parts"):
        last = folder.path / parts[-1]
        raise InputError(f"{folder.path} has stages. Name the folder of one, such as {last}.")
    saved = [e for e in run.records if e.is_finished and folder.file(f"{e.key}.{WEIGHTS}").exists()]
    if not saved and any(
        e.labels.learner and e.labels.learner not in LEARNERS for e in run.records
    ):
        raise InputError(
            f"{folder.path} was trained by a function of your own, whose policies Longstride can't "
            "save. Train it on longstride.wrap(env, FOLDER), as tune's train.py does."
        )
    if not saved:
        raise InputError(
            f"{folder.path} holds no trained weights. A search keeps those of its confirmation."
        )
    return saved


def agent_trial(run: Run) -> Record:
    """Return the trial that holds the agent of a `tune` or `train` folder."""
    if run.header.kind not in ("tune", "train", "stages"):
        raise InputError(
            f"{run.folder.path} holds a {run.header.kind}, which advises no single agent. Train "
            "one with longstride train."
        )
    return advised_trial(run) if run.header.kind == "tune" else with_weights(run)[-1]


def advised_trial(run: Run) -> Record:
    """Return the run that `tune` last handed over, even while a larger study is under way."""
    folder, path = run.folder, run.folder.path / variant_file.FILE_NAME
    if not path.exists():
        raise InputError(f"{folder.path} has not finished. Run its command again.")
    origin = origin_of(path)
    if (key := origin.get("agent")) and folder.file(f"{key}.{WEIGHTS}").exists():
        asked = (each for each in run.records if each.key == key)
        return folder.with_outcome(next(asked, Record(key, Labels("agent"), reused=True)))
    saved = with_weights(run)
    # Format 1 doesn't name the agent.
    side = with_role(saved, "confirm" if origin.get("advice") == "use" else "baseline")
    if "agent" in origin or not side:
        raise InputError(f"The weights of the advised agent are missing from {folder.path}.")
    return max(side, key=lambda each: each.measures.score or 0)


def known_environment(run: Run, spec: Mapping[str, Any]) -> Environment:
    """Return a trial's environment as its networks need it, if possible without the user's code."""
    if stored := run.header.details.get("spaces"):
        preprocessing = Preprocessing.from_json(spec["env"].get("preparation"))
        return hollow_environment(spec["env"]["name"], stored, preprocessing)
    return environment_as_trained(spec["env"])


def environment_as_trained(
    stored: Mapping[str, Any], given: EnvLike | None = None, args: Mapping[str, Any] | None = None
) -> Environment:
    """Find a stored trial's environment again, which imports its code.

    A `given` one takes its place, and gets the same preparation. `args` go over the stored ones.
    """
    name = stored["name"]
    if given is None and not plugins.is_importable(name):
        raise InputError(plugins.why_not_importable(name))
    is_same = given is None or task_of(given) == task_of(name)
    preprocessing = Preprocessing.from_json(stored.get("preparation"))
    options = PreprocessingOptions(preprocessing.wrappers, checks=False, stored=preprocessing)
    env = resolve(given or name, {**(stored["args"] if is_same else {}), **(args or {})}, options)
    if is_same:
        env = dataclasses.replace(env, evaluation_limit=stored.get("evaluation_limit"))
    if preprocessing.codebook is None and env.has_box_actions:
        return env.continuous()
    if preprocessing.codebook is None and env.has_multi_actions:
        return env.categorical()
    return env


@contextlib.contextmanager
def saved_trainer(run: Run, record: Record, config: RunConfig) -> Iterator[Trainer]:
    """Give a trainer that has loaded the trial's weights."""
    with new_trainer(config, Workspace("cpu")) as (_, trainer):
        load_weights(trainer, run.folder.read(f"{record.key}.{WEIGHTS}"))
        yield trainer


@contextlib.contextmanager
def saved_policy(run: Run, record: Record, config: RunConfig) -> Iterator[Policy]:
    with saved_trainer(run, record, config) as trainer:
        yield trainer.policy


def is_deterministic(record: Record, policy: Policy) -> bool:
    """Tell whether it takes its likeliest action. Format 1 scored a policy as it samples."""
    return not policy.is_stochastic or record.measures.samples is False
