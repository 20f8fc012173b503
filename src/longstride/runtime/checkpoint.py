"""Save and restore a long trial's weights, optimiser and counters, in one safetensors file.

Emulators can't be saved, so a trial that goes on from here starts fresh episodes.
"""

import json
import logging
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from longstride.agents.log import TrainingLog
from longstride.agents.trainer import Arrays, Trainer
from longstride.envs.own_statistics import own_statistics, take_statistics
from longstride.runtime.files import write_atomically
from longstride.staleness import Inputs, changed_inputs

Files = dict[str, bytes]  # what the trial has made so far: its earlier epochs
_FILE = "file:"

logger = logging.getLogger(__name__)


def save_checkpoint(
    path: Path, trainer: Trainer, log: TrainingLog, files: Files, inputs: Inputs
) -> None:
    kept = {_FILE + name: np.frombuffer(content, np.uint8) for name, content in files.items()}
    arrays = trainer.state() | own_statistics() | kept
    counters = json.dumps({"log": log.state(), "inputs": inputs})
    notes = {"counters": counters, "checksum": _checksum(arrays, counters)}
    try:
        write_atomically(path, safetensors.numpy.save(arrays, notes))
    except OSError as error:  # the trial itself is unharmed
        logger.warning("Can't write the checkpoint %s: %s.", path, error.strerror)


def restore_checkpoint(
    path: Path | None, trainer: Trainer, log: TrainingLog, files: Files, inputs: Inputs
) -> bool:
    """Go on from a checkpoint if there is a sound one, and tell whether there was."""
    if path is None or not path.exists():
        return False
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, notes = {k: file.get_tensor(k) for k in file.keys()}, file.metadata()  # noqa: SIM118
        counters = json.loads(notes["counters"])
        is_intact = notes["checksum"] == _checksum(arrays, notes["counters"])
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError):
        is_intact = False
    if not is_intact:
        logger.warning("The checkpoint %s is damaged, so its trial starts again.", path)
        return False
    if changed := changed_inputs(counters["inputs"].items(), inputs):
        logger.warning("%s has changed since %s, so its trial starts again.", changed[0], path)
        return False
    inputs |= counters["inputs"]
    for name in [name for name in arrays if name.startswith(_FILE)]:
        files[name.removeprefix(_FILE)] = arrays.pop(name).tobytes()
    trainer.load(take_statistics(arrays))
    log.load(counters["log"])
    return True


def _checksum(arrays: Arrays, counters: str) -> str:
    checksum = zlib.crc32(counters.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode() + arrays[name].tobytes(), checksum)
    return str(checksum)
