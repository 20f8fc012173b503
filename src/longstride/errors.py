"""The two errors that users meet, and helpers that word them."""

import difflib
import importlib.util
import re
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the mend."""


class StudyError(RuntimeError):
    """A study could not reach its result. Its finished trials are kept."""


def fold(name: str) -> str:
    """Drop case, spaces and punctuation, so that `Ms. Pac-Man` equals `ms_pacman`."""
    return re.sub(r"[\W_]", "", name.casefold())


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not valid: it gives the nearest one, and all if they are few."""
    names = list(dict.fromkeys(valid))
    folded = {fold(each): each for each in names}
    message = f"Unknown {what}: {name!r}."
    if nearest := difflib.get_close_matches(fold(str(name)), folded, n=1):
        message += f" Did you mean {folded[nearest[0]]}?"
    if 0 < len(names) <= 40:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def choose(what: str, name: str, valid: Iterable[str]) -> str:
    """The valid name that `name` spells, whatever its case and punctuation."""
    names = list(valid)
    for each in names:
        if fold(each) == fold(name):
            return each
    raise unknown(what, name, names)


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, with the command that mends it, unless an optional dependency is installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"This needs {module}, which comes with the {extra} extra. "
                f'In your Longstride checkout, run: pip install ".[{extra}]"'
            )
