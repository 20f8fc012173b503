"""Export the agent of a run folder: build its graph, check it, and only then write the file."""

import dataclasses
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longstride.deploy.agent import Agent
from longstride.deploy.loading import config_to_play, run_of
from longstride.deploy.saved import (
    agent_trial,
    environment_for_networks,
    is_deterministic,
    saved_trainer,
)
from longstride.envs.own_statistics import own_statistics
from longstride.errors import InputError, require_extra
from longstride.learners import learner_kind
from longstride.runtime.files import write_atomically
from longstride.trust import only_own_code

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Exported:
    """The outcome of an export: the ONNX file's path, and what its user needs to know to run it."""

    path: Path
    samples: bool  # whether the model samples its actions, or takes the likeliest
    example: str  # a program that runs the file
    notes: list[str]  # warnings about the parts of the agent that the file lacks


def export(found: Any, path: str | os.PathLike | None = None, *, trust: bool = False) -> Path:
    """Write the agent of a `tune` or `train` result as one self-contained ONNX file.

    The file holds the preprocessing, the network and the macros. It is written only if it acts as
    `load_agent`'s agent does. Whatever can't go inside it, such as a wrapper, is named in a
    warning.

    Args:
        found: The result, or the path of its run folder. Its learner must be a2c, ppo, curiosity,
            dqn or sac, with a built-in network.
        path: The file to write, ending in `.onnx`. By default it is `agent.onnx` in the run folder.
        trust: Whether the folder may name any code, as for `load_agent`.

    Returns:
        The path of the file.

    >>> import longstride
    >>> result = longstride.train("CartPole-v1", learner="a2c", steps=400, seed=0, progress=False)
    >>> export(result).name
    'agent.onnx'
    """
    return export_agent(found, path, trust=trust).path


def export_agent(found: Any, path: str | os.PathLike | None, *, trust: bool) -> Exported:
    """Export an agent as `export` does, and return the path with the notes that the CLI prints."""
    require_extra("onnx", "onnx", "onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # This turns off onnxruntime's telemetry.
    from longstride.exporting import check, model, notes

    run = run_of(found, "export")
    out = _destination(path, run.folder.path)
    record = agent_trial(run)
    spec = run.folder.trial(record.key).spec
    _refuse_unless_exportable(spec, list(model.ARCHITECTURES))
    with only_own_code(found, trust=trust):
        trained = config_to_play(spec, environment_for_networks(run, spec))
    in_float32 = trained.settings.model_copy(update={"precision": "float32"})
    config = dataclasses.replace(trained, settings=in_float32)
    with saved_trainer(run, record, config) as trainer:
        samples = not is_deterministic(record, trainer.policy)
        agent = Agent(config, trainer.policy, deterministic=not samples, checks=False)
        weights, statistics = trainer.weights(), own_statistics()
        metadata = {name: json.dumps(each.tolist()) for name, each in statistics.items()}
        graph = model.agent_graph(agent, config, weights, samples=False)
        check.check_likeliest(content := graph.serialized(metadata), agent, config)
        if samples:  # The sampling graph differs from the one just checked only by its noise.
            graph = model.agent_graph(agent, config, weights, samples=True)
            check.check_samples(content := graph.serialized(metadata), agent, config)
    try:
        write_atomically(out, content)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from error
    outside = list(notes.omission_notes(spec["env"], trained, statistics))
    for note in outside:
        logger.warning("%s", note)
    return Exported(out, samples, notes.example(out, graph.inputs), outside)


def _destination(path: str | os.PathLike | None, folder: Path) -> Path:
    """Return the path to write to, by default `agent.onnx` in `folder`. Refuse another suffix."""
    if path is None:
        return folder / "agent.onnx"
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".onnx":
        raise InputError(f"The agent is written as ONNX, so {path} needs the ending .onnx.")
    return Path(path).expanduser()


def _refuse_unless_exportable(spec: Mapping[str, Any], learners: list[str]) -> None:
    """Raise an InputError unless the trial used one of `learners`, with a built-in network."""
    learner = spec["learner"]
    if learner not in learners:
        if learner.startswith("sb3:"):
            reason = "its policy is Stable-Baselines3's code"
        elif learner_kind(learner).settings.has_network:
            reason = "export doesn't know its network"
        else:
            reason = "it has no network"
        raise InputError(
            f"An agent of {learner} can't be exported, because {reason}. Play it with load_agent, "
            f"or train one of these: {', '.join(learners)}."
        )
    if isinstance(network := spec["settings"].get("network"), Mapping):
        raise InputError(
            f"This agent can't be exported, because its network {network['name']} is your own "
            "Python code. Play it with load_agent, or train it with a built-in network."
        )
