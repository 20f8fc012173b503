"""Run a guard process that cleans up after Doom engines, however the process that owns them ends.

An engine outlives a killed owner, and leaves files in its working folder and in shared memory. The
guard reads from a pipe, which closes only when the owner is gone. This file runs as a script, so
that the guard imports little and stays small.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

import psutil


class Guard(NamedTuple):
    """The owner's handle on a guard process, which kills Doom engines once their owner dies."""

    folder: Path  # The guard kills every process that has this working folder.
    process: subprocess.Popen
    pipe: IO[bytes]

    def watch(self, instance_id: str) -> None:
        """Tell the guard an engine's id, so that it will delete that engine's shared memory."""
        self.pipe.write(f"{instance_id}\n".encode())


@functools.cache
def guard_of(pid: int) -> Guard:
    """Return the guard of a process, starting it on first use. A forked process gets its own."""
    folder = Path(tempfile.mkdtemp(prefix="longstride-doom-")).resolve()
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert process.stdin is not None
    process.wait()
    return Guard(folder, process, process.stdin)


def _stand_guard(folder: str) -> None:
    """Wait until the owner is gone, then kill the engines in `folder` and delete their files."""
    if os.fork():  # The fork leaves the owner's process tree, which may be killed as a whole.
        return
    instance_ids = sys.stdin.read().split()
    for process in psutil.process_iter(["cwd"]):
        if process.info["cwd"] == folder:
            with contextlib.suppress(psutil.Error):
                process.kill()
    for instance_id in instance_ids:
        for path in Path("/dev/shm").glob(f"ViZDoom*{instance_id}"):
            path.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _stand_guard(sys.argv[1])
