"""The two errors that users meet, and helpers that word them."""

import contextlib
import difflib
import importlib.util
import re
import traceback
from collections.abc import Iterable, Iterator

# Control characters but the tab and the newline, and the marks that turn text around.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the fix."""


class StudyError(RuntimeError):
    """A study could not reach its result. Its finished trials are kept."""


def printable(text: str) -> str:
    """Escape what a terminal would obey, since names come from users and their files."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def exit_as_error() -> Iterator[None]:
    """Keep `sys.exit` in the user's code from ending a study as if it had gone well."""
    try:
        yield
    except SystemExit as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise StudyError(
            f"{frame.filename}, line {frame.lineno}, called sys.exit({error.code!r}), so the "
            "study can't go on. Remove that call, or raise an exception in its place."
        ) from error


def fold(name: str) -> str:
    """Drop case, spaces and punctuation, so that `Ms. Pac-Man` equals `ms_pacman`."""
    return re.sub(r"[\W_]", "", name.casefold())


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """Build the error for an invalid name. It gives the nearest valid one, and all if few."""
    names = list(dict.fromkeys(valid))
    folded = {fold(each): each for each in names}
    message = f"Unknown {what}: {name!r}."
    if nearest := difflib.get_close_matches(fold(str(name)), folded, n=1):
        message += f" Did you mean {folded[nearest[0]]}?"
    if 0 < len(names) <= 40:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def choose(what: str, name: str, valid: Iterable[str]) -> str:
    """Return the valid name that `name` spells, whatever its case and punctuation."""
    names = list(valid)
    for each in names:
        if fold(each) == fold(name):
            return each
    raise unknown(what, name, names)


def require_extra(extra: str, *modules: str, subject: str = "This") -> None:
    """Raise an error that gives the install command, unless an optional dependency is installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{subject} needs {module}, which comes with the {extra} extra. "
                f'In your Longstride checkout, run: pip install ".[{extra}]"'
            )
