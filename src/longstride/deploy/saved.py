"""Find the trained agent in a run folder, and restore its environment and its policy.

A run folder holds one study. A trial is one training run within the study, and has a `Record`, a
stored spec that says how it was run, and possibly a file of weights.
"""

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
from longstride.envs.stored_spaces import environment_from_spaces
from longstride.envs.users import PreprocessingOptions
from longstride.errors import InputError
from longstride.learners import LEARNERS
from longstride.runtime.folder import StoredStudy
from longstride.runtime.record import Labels, Record, with_role
from longstride.runtime.training import WEIGHTS, new_trainer
from longstride.runtime.trial import Workspace
from longstride.studies.settings import task_of
from longstride.variant import origin_of


def with_weights(run: StoredStudy) -> list[Record]:
    """Return the finished trials whose weights are in the run folder. Raise if there are none."""
    folder = run.folder
    if parts := run.header.details.get("parts"):
        last = folder.path / parts[-1]
        raise InputError(f"{folder.path} has stages. Name the folder of one, such as {last}.")
    finished = (record for record in run.records if record.is_finished)
    saved = [record for record in finished if folder.file(f"{record.key}.{WEIGHTS}").exists()]
    learners = (record.labels.learner for record in run.records)
    if not saved and any(learner and learner not in LEARNERS for learner in learners):
        raise InputError(
            f"{folder.path} was trained by a function of your own, whose policies Longstride can't "
            "save. Train it on longstride.wrap(env, FOLDER), as tune's train.py does."
        )
    if not saved:
        raise InputError(
            f"{folder.path} holds no trained weights. A search keeps those of its confirmation."
        )
    return saved


def agent_trial(run: StoredStudy) -> Record:
    """Return the trial whose weights are the agent of a `tune` or `train` run folder.

    An InputError is raised for other kinds of study, which have no single agent.
    """
    if run.header.kind not in ("tune", "train", "stages"):
        raise InputError(
            f"{run.folder.path} holds a {run.header.kind}, which advises no single agent. Train "
            "one with longstride train."
        )
    return advised_trial(run) if run.header.kind == "tune" else with_weights(run)[-1]


def advised_trial(run: StoredStudy) -> Record:
    """Return the trial of the agent that `tune` advised when it last finished in this folder.

    The trial is named in `variant.json`, so it is found even while the study is being continued
    with a larger budget.
    """
    folder, path = run.folder, run.folder.path / variant_file.FILE_NAME
    if not path.exists():
        raise InputError(f"{folder.path} has not finished. Run its command again.")
    origin = origin_of(path)
    if (key := origin.get("agent")) and folder.file(f"{key}.{WEIGHTS}").exists():
        matching = (each for each in run.records if each.key == key)
        return folder.with_outcome(next(matching, Record(key, Labels("agent"), reused=True)))
    saved = with_weights(run)
    # A folder of format 1 doesn't name the agent, so take the best run of the advised side.
    candidates = with_role(saved, "confirm" if origin.get("advice") == "use" else "baseline")
    if "agent" in origin or not candidates:
        raise InputError(f"The weights of the advised agent are missing from {folder.path}.")
    return max(candidates, key=lambda each: each.measures.score or 0)


def environment_for_networks(run: StoredStudy, spec: Mapping[str, Any]) -> Environment:
    """Return a description of a trial's environment that is enough to rebuild its networks.

    If the run folder stores the spaces, the result is made from them, can't be stepped, and needs
    none of the user's code. Otherwise the real environment is imported.
    """
    if stored := run.header.details.get("spaces"):
        preprocessing = Preprocessing.from_json(spec["env"].get("preparation"))
        return environment_from_spaces(spec["env"]["name"], stored, preprocessing)
    return environment_as_trained(spec["env"])


def environment_as_trained(
    stored: Mapping[str, Any], given: EnvLike | None = None, args: Mapping[str, Any] | None = None
) -> Environment:
    """Rebuild the environment that a trial trained on, which imports the environment's code.

    `stored` is the "env" part of the trial's spec. If `given` names an environment, that one is
    built instead, with the stored preprocessing. The stored arguments are used only for the same
    task, and `args` override them.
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
def saved_trainer(run: StoredStudy, record: Record, config: RunConfig) -> Iterator[Trainer]:
    """Open a trainer on the CPU with the trial's saved weights loaded, for a `with` block."""
    with new_trainer(config, Workspace("cpu")) as (_, trainer):
        load_weights(trainer, run.folder.read(f"{record.key}.{WEIGHTS}"))
        yield trainer


@contextlib.contextmanager
def saved_policy(run: StoredStudy, record: Record, config: RunConfig) -> Iterator[Policy]:
    """Open the trial's trained policy on the CPU, for a `with` block."""
    with saved_trainer(run, record, config) as trainer:
        yield trainer.policy


def is_deterministic(record: Record, policy: Policy) -> bool:
    """Tell whether the trial's agent was scored by its likeliest actions, and not by sampling.

    Folders of format 1 don't record this, and always scored a stochastic policy by sampling.
    """
    return not policy.is_stochastic or record.measures.samples is False
