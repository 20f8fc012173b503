"""Tell the user how to run an exported agent, and what had to stay outside its file."""

import importlib.util
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longstride.agents.trainer import Arrays, RunConfig
from longstride.envs import atari
from longstride.envs.preprocessing import Preprocessing
from longstride.envs.registration import DOOMS
from longstride.exporting.graph import Port


def example(path: Path, inputs: Sequence[Port]) -> str:
    """Return the source of a short program that runs the ONNX file for one step on dummy inputs."""
    *observed, state = inputs
    placeholders = [
        f"    {_quoted(name)}: np.ones({(1, *map(int, shape))}, {_quoted(np.dtype(dtype))}),"
        for name, dtype, shape in observed
    ]
    lines = [
        "import numpy as np",
        "import onnxruntime",
        "",
        f"session = onnxruntime.InferenceSession({_quoted(path)})",
        f'state = np.zeros((1, {state.shape[0]}), "float32")  # anew for each episode',
        "inputs = {  # at each step, from your environment",
        *placeholders,
        "}",
        'action, state = session.run(["action", "next_state"], inputs | {"state": state})',
    ]
    return "\n".join(lines)


def omission_notes(
    stored: Mapping[str, Any], config: RunConfig, statistics: Arrays
) -> Iterator[str]:
    """Yield a warning for each part of the agent that its ONNX file lacks, such as a wrapper.

    `stored` is the "env" part of the trial's spec. `statistics` are those of the user's own
    NormalizeObservation, if training had one.
    """
    name = stored["name"]
    if name in DOOMS or (importlib.util.find_spec("ale_py") and name in atari.games()):
        arguments = "".join(f", {key}={value!r}" for key, value in stored["args"].items())
        yield (
            "The emulator's frame preprocessing is not in the file: skipping, greying, resizing "
            f"and stacking. Give it frames as longstride.make_env({name!r}{arguments}) does."
        )
    if wrappers := Preprocessing.from_json(stored.get("preparation")).wrappers:
        named = [each.name + (f" with {dict(each.args)}" if each.args else "") for each in wrappers]
        yield (
            "Wrappers are Python code, so they are not in the file. Play it on the environment "
            f"inside these, from the innermost: {'; '.join(named)}."
        )
    if statistics:
        yield (
            "Your NormalizeObservation is not in the file, and must apply the statistics of "
            f"training. The file's metadata has them as JSON: {', '.join(statistics)}."
        )
    if config.settings.uses_bfloat16 and not config.is_small:
        yield (
            "The agent trained in bfloat16, and the file computes in float32. It was checked "
            "against the same weights in float32, so close decisions may differ from load_agent's."
        )


def _quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)
