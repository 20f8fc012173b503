"""A long trial's weights, optimiser and counters, in one safetensors file.

Emulators can't be saved, so a trial that goes on from here starts fresh episodes.
"""

import json
import logging
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from longstride.learners.log import TrainingLog
from longstride.learners.training import Learner
from longstride.trials.folder import write_atomically

Files = dict[str, bytes]  # what the trial has made so far: its earlier epochs
_FILE = "file:"

logger = logging.getLogger(__name__)


def save_checkpoint(path: Path, learner: Learner, log: TrainingLog, files: Files) -> None:
    kept = {_FILE + name: np.frombuffer(content, np.uint8) for name, content in files.items()}
    try:
        content = safetensors.numpy.save(learner.state() | kept, {"log": json.dumps(log.state())})
        write_atomically(path, content)
    except OSError as error:  # the trial itself is unharmed
        logger.warning("Can't write the checkpoint %s: %s.", path, error.strerror)


def restore_checkpoint(path: Path | None, learner: Learner, log: TrainingLog, files: Files) -> bool:
    """Whether there was a checkpoint to go on from."""
    if path is None or not path.exists():
        return False
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays, counters = {k: file.get_tensor(k) for k in file.keys()}, file.metadata()["log"]  # noqa: SIM118
    except safetensors.SafetensorError:
        logger.warning("The checkpoint %s is damaged, so its trial starts again.", path)
        return False
    for name in [name for name in arrays if name.startswith(_FILE)]:
        files[name.removeprefix(_FILE)] = arrays.pop(name).tobytes()
    learner.load(arrays)
    log.load(json.loads(counters))
    return True
