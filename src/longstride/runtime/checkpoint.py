"""Save and restore all that a run needs to go on: weights, optimiser, statistics, replay and log.

The same safetensors content serves as the checkpoint of an unfinished trial, and as the state that
a finished trial leaves for the next. Emulators can't be saved, so a run that goes on from it starts
fresh episodes.
"""

import json
import logging
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from longstride.agents.log import RunLog
from longstride.agents.trainer import Arrays, Trainer
from longstride.envs.own_statistics import own_statistics, take_statistics
from longstride.runtime.files import write_atomically
from longstride.staleness import Inputs, changed_inputs

Files = dict[str, bytes]  # what the run has made so far: the weights of earlier moments
_FILE, _COUNTERS, _CHECKSUM = "file:", "counters", "checksum"

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    arrays: Arrays
    log: dict
    files: Files
    inputs: Inputs

    def to_bytes(self) -> bytes:
        counters = json.dumps({"log": self.log, "inputs": self.inputs}).encode()
        contents = {_FILE + name: each for name, each in self.files.items()} | {_COUNTERS: counters}
        arrays = self.arrays | {k: np.frombuffer(v, np.uint8) for k, v in contents.items()}
        return _as_safetensors(arrays | {_CHECKSUM: np.array([_checksum(arrays)])})

    def restore(self, trainer: Trainer, log: RunLog, files: Files) -> None:
        trainer.load(take_statistics(self.arrays))
        log.load(self.log)
        files.clear()
        files |= self.files


def arrays_of(trainer: Trainer) -> Arrays:
    """Return the trainer's part of a state, with the statistics of the user's own wrappers."""
    return trainer.state() | own_statistics()


def read_state(content: bytes) -> Checkpoint | None:
    """Return the state that these bytes hold, or None if they are damaged."""
    try:
        arrays = safetensors.numpy.load(content)
        if arrays.pop(_CHECKSUM)[0] != _checksum(arrays):
            return None
        counters = json.loads(arrays.pop(_COUNTERS).tobytes())
    except (safetensors.SafetensorError, ValueError, TypeError, LookupError):
        return None
    names = [name for name in arrays if name.startswith(_FILE)]
    files = {name.removeprefix(_FILE): arrays.pop(name).tobytes() for name in names}
    return Checkpoint(arrays, counters["log"], files, counters["inputs"])


def save_checkpoint(
    path: Path, trainer: Trainer, log: RunLog, files: Files, inputs: Inputs
) -> None:
    try:
        write_atomically(
            path, Checkpoint(arrays_of(trainer), log.state(), files, inputs).to_bytes()
        )
    except OSError as error:  # the trial itself is unharmed
        logger.warning("Can't write the checkpoint %s: %s.", path, error.strerror)


def restore_checkpoint(
    path: Path | None, trainer: Trainer, log: RunLog, files: Files, inputs: Inputs
) -> bool:
    """Go on from a checkpoint if there is a sound one, and tell whether there was."""
    if path is None or not path.exists():
        return False
    if (state := read_state(path.read_bytes())) is None:
        logger.warning("The checkpoint %s is damaged, so its trial starts again.", path)
        return False
    if changed := changed_inputs(state.inputs.items(), inputs):
        logger.warning("%s has changed since %s, so its trial starts again.", changed[0], path)
        return False
    inputs |= state.inputs
    state.restore(trainer, log, files)
    return True


def _as_safetensors(arrays: Arrays) -> bytes:
    """Return what `safetensors.numpy.save` would, without its second copy of a large replay."""
    header, start = {}, 0
    for name, each in arrays.items():
        dtype = "BOOL" if each.dtype == bool else f"{each.dtype.kind.upper()}{8 * each.itemsize}"
        offsets = [start, start := start + each.nbytes]
        header[name] = {"dtype": dtype, "shape": each.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    contents = (np.ascontiguousarray(each).data for each in arrays.values())
    return b"".join([len(text).to_bytes(8, "little"), text, *contents])


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
