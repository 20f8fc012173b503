"""The lock that keeps two processes from running a study in one folder."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from longstride.errors import InputError

LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock lasts at most as long as this process."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except (OSError, NotImplementedError) as error:
        if isinstance(error, filelock.Timeout) and _can_lock(folder):
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another folder."
            ) from None
        if isinstance(error, OSError) and error.errno not in (None, *_NO_LOCKS):
            raise InputError(f"Can't write to {folder}: {error.strerror}.") from error
        raise InputError(
            f"The file system of {folder} has no locks, which keep two studies from writing to "
            "one folder. Choose a folder on another with --out, or have it mounted with flock."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _can_lock(folder: Path) -> bool:
    """Older versions of filelock take nearly every failure for a lock that is held."""
    probe = folder / f"{LOCK}.{os.getpid()}.part"
    try:
        with filelock.FileLock(probe, blocking=False):
            return True
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()
