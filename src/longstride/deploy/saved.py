"""Open a trained policy that a run folder holds."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from longstride import plugins
from longstride import variant as variant_file
from longstride.agents.policy import Policy
from longstride.agents.trainer import Training, load_weights
from longstride.envs.catalog import resolve
from longstride.envs.environment import Environment
from longstride.envs.preparation import Preparation
from longstride.envs.users import Handling
from longstride.errors import InputError
from longstride.learners import LEARNERS
from longstride.runtime.folder import Run
from longstride.runtime.record import Record, with_role
from longstride.runtime.training import WEIGHTS, new_trainer
from longstride.runtime.trial import Workspace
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


def advised_trial(run: Run) -> Record:
    """Return the best run of the side that `tune` advised."""
    saved = with_weights(run)
    if not run.decisions.finished:
        raise InputError(f"{run.folder.path} has not finished. Run its command again.")
    origin = origin_of(run.folder.path / variant_file.FILE_NAME)
    role = "confirm" if origin.get("advice") == "use" else "baseline"
    if "agent" in origin:
        found = [each for each in saved if each.key == origin["agent"]]
    else:  # Format 1 doesn't name it.
        found = with_role(saved, role)
    if not found:
        raise InputError(f"The weights of the advised agent are missing from {run.folder.path}.")
    return max(found, key=lambda each: each.measures.score or 0)


def environment_by_name(stored: Mapping[str, Any]) -> Environment:
    """Find a stored trial's environment again, which imports its code."""
    name = stored["name"]
    if not plugins.is_importable(name):
        raise InputError(
            f"{name} was defined in the script that trained it, so it can't be found again. "
            "Put it in a module, and train it as module:factory."
        )
    preparation = Preparation.from_json(stored.get("preparation"))
    handling = Handling(preparation.wrappers, checks=False, stored=preparation)
    env = resolve(name, stored["args"], handling)
    env = dataclasses.replace(env, evaluation_limit=stored.get("evaluation_limit"))
    if preparation.codebook is None and env.has_box_actions:
        return env.continuous()
    if preparation.codebook is None and env.has_multi_actions:
        return env.categorical()
    return env


@contextlib.contextmanager
def saved_policy(run: Run, record: Record, training: Training) -> Iterator[Policy]:
    with new_trainer(training, Workspace("cpu")) as (_, trainer):
        load_weights(trainer, run.folder.read(f"{record.key}.{WEIGHTS}"))
        yield trainer.policy


def is_deterministic(record: Record, policy: Policy) -> bool:
    """Tell whether it takes its likeliest action. Format 1 scored a policy as it samples."""
    return not policy.is_stochastic or record.measures.samples is False
