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
UNFINISHED = ".part"
_WAITS = (0.01, 0.05, 0.25, 1, 2)  # seconds
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write by rename, so that a crash or a full disk leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}{UNFINISHED}")
    try:
        unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
        _replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Rename a file, and retry: Windows refuses while a report or a scanner has either open."""
    for seconds in _WAITS:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock a folder against other writers. The lock lasts at most as long as this process."""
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
    """Tell whether locks work here, as older filelocks take nearly any failure for a held lock."""
    probe = folder / f"{LOCK}.{os.getpid()}{UNFINISHED}"
    try:
        with filelock.FileLock(probe, blocking=False):
            return True
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()
