"""Write files atomically, and lock a folder against other writers."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from longstride.errors import InputError

LOCK = ".lock"
UNFINISHED = ".part"  # the suffix of a file that is still being written
_WAITS = (0.01, 0.05, 0.25, 1, 2)  # the seconds to wait after each refused rename
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a crash or a full disk leaves either the old content or the new.

    The content goes to a temporary file, which is then renamed. Missing folders are created.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}{UNFINISHED}")
    try:
        unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
        _replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Rename a file, with retries, since Windows refuses while another program has it open."""
    for seconds in _WAITS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder and lock it for the block, or raise an InputError if it is already locked.

    The lock is also released if this process dies.
    """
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
    """Tell whether this folder's file system supports locks, by locking a temporary file.

    Older versions of filelock report nearly any failure as a lock that another process holds.
    """
    probe = folder / f"{LOCK}.{os.getpid()}{UNFINISHED}"
    try:
        with filelock.FileLock(probe, blocking=False):
            return True
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()
