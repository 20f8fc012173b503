"""The data files that the user's code reads, as far as it opens them through Python."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from longstride.evidence.findings import Evidence
from longstride.evidence.modules import is_users_file

MOST_BYTES = 2**30  # that are hashed of one file or array
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_opened: ContextVar[list[tuple[Path, int]] | None] = ContextVar("opened", default=None)


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """The list is filled on leaving. A file that is also written is a log or a cache, not data."""
    _install_hook()
    files: list[Path] = []
    opened: list[tuple[Path, int]] = []
    token = _opened.set(opened)
    try:
        yield files
    finally:
        _opened.reset(token)
    written = {path for path, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    files += filter(_is_data, sorted({path for path, _ in opened} - written))


def file_evidence(files: Iterable[Path]) -> Evidence:
    found = Evidence()
    for path in files:
        is_near = path.is_relative_to(Path.cwd())
        what = f"the file {path.relative_to(Path.cwd()) if is_near else path}"
        with contextlib.suppress(OSError), path.open("rb") as file:
            if (status := path.stat()).st_size > MOST_BYTES:
                found.soft[f"the size or date of {what}"] = f"{status.st_size} {status.st_mtime}"
            else:
                found.firm[what] = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    return found


@functools.cache
def _install_hook() -> None:
    """Once, since an audit hook can't be removed."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int):
                opened.append((Path(os.fsdecode(path)).absolute(), flags))

    sys.addaudithook(note)


def _is_data(path: Path) -> bool:
    """Not code, the system's, or a library's settings and caches in a hidden folder."""
    if path.suffix in (".py", ".pyc") or not is_users_file(path):
        return False
    is_libraries = str(path).startswith((*_SYSTEM, f"{Path.home()}/."))
    return path.is_relative_to(Path.cwd()) or not is_libraries
