"""Save and restore all that training needs to continue: weights, optimiser, replay and log.

One safetensors format has two uses. It is the periodic checkpoint of an unfinished trial, and it is
the state that a finished trial leaves for a later trial that continues its run. Environments can't
be saved, so a run that continues from either one starts fresh episodes.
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

Files = dict[str, bytes]  # the files that a run has made so far, such as earlier weights, by name
_FILE, _COUNTERS, _CHECKSUM = "file:", "counters", "checksum"

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """A snapshot of a training run, from which the run can continue."""

    arrays: Arrays  # the weights, optimiser, normalising statistics and replay buffer
    log: dict  # the counters and curves of the RunLog
    files: Files
    inputs: Inputs  # digests of the code and data that the run has depended on so far

    def to_bytes(self) -> bytes:
        """Serialise the snapshot in the safetensors format, with a checksum."""
        counters = json.dumps({"log": self.log, "inputs": self.inputs}).encode()
        contents = {_FILE + name: each for name, each in self.files.items()} | {_COUNTERS: counters}
        arrays = self.arrays | {k: np.frombuffer(v, np.uint8) for k, v in contents.items()}
        return _as_safetensors(arrays | {_CHECKSUM: np.array([_checksum(arrays)])})

    def restore(self, trainer: Trainer, log: RunLog, files: Files) -> None:
        """Load this snapshot into `trainer`, `log` and `files`, replacing what they held."""
        trainer.load(take_statistics(self.arrays))
        log.load(self.log)
        files.clear()
        files |= self.files


def arrays_of(trainer: Trainer) -> Arrays:
    """Return the trainer's state as arrays, with the running statistics of the user's wrappers."""
    return trainer.state() | own_statistics()


def read_state(content: bytes) -> Checkpoint | None:
    """Parse the bytes that `Checkpoint.to_bytes` wrote, or return None if they are damaged."""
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
    """Write a run's checkpoint to `path`. A failed write is only a warning, so training goes on."""
    try:
        write_atomically(
            path, Checkpoint(arrays_of(trainer), log.state(), files, inputs).to_bytes()
        )
    except OSError as error:
        logger.warning("Can't write the checkpoint %s: %s.", path, error.strerror)


def restore_checkpoint(
    path: Path | None, trainer: Trainer, log: RunLog, files: Files, inputs: Inputs
) -> bool:
    """Load the checkpoint at `path` into the other arguments, and return whether that was done.

    A missing checkpoint is ignored. So is one that is damaged, or whose code or data has changed
    since it was saved, and those two cases log a warning.
    """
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
    """Serialise arrays as `safetensors.numpy.save` does, but without its extra copy of them.

    That copy would be large for a replay buffer.
    """
    header, start = {}, 0
    for name, array in arrays.items():
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        end = start + array.nbytes
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header).encode()
    contents = (np.ascontiguousarray(array).data for array in arrays.values())
    return b"".join([len(text).to_bytes(8, "little"), text, *contents])


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
