"""The two exceptions that Longstride raises to its users, and helpers that word messages."""

import contextlib
import difflib
import importlib.util
import re
import traceback
from collections.abc import Iterable, Iterator

# Control characters other than tab and newline, and the codes that reverse the text's direction.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """The error for a wrong argument, setting or file. Its message names the cause and the fix.

    It is a ValueError. On the command line it gives the exit status 2.

    >>> import longstride
    >>> try:
    ...     longstride.train("maze", steps="many")
    ... except longstride.InputError as error:
    ...     print("is not a count" in str(error))
    True
    """


class StudyError(RuntimeError):
    """The error for a study that could not reach its result, as when every one of its runs fails.

    It is a RuntimeError. On the command line it gives the exit status 1. The trials that had
    finished stay in the run folder, and the same call reuses them.

    >>> import longstride
    >>> def fitness(macro, seed):
    ...     raise RuntimeError("the simulator is down")
    >>> try:
    ...     longstride.optimize(fitness, 2, budget=1, confirm=0, progress=False)
    ... except longstride.StudyError as error:
    ...     print(error)
    Every run failed: RuntimeError: the simulator is down
    """


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that it is safe to print to a terminal.

    Names in messages come from users and their files, and could hold escape sequences.
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


@contextlib.contextmanager
def exit_as_error() -> Iterator[None]:
    """Turn a `sys.exit` in the block into a StudyError that says where it was called.

    Otherwise the user's code could end a study early with the exit status of a success.
    """
    try:
        yield
    except SystemExit as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise StudyError(
            f"{frame.filename}, line {frame.lineno}, called sys.exit({error.code!r}), so the "
            "study can't go on. Remove that call, or raise an exception in its place."
        ) from error


def normalize_name(name: str) -> str:
    """Return a name in lower case, without spaces or punctuation, for comparing names loosely.

    `Ms. Pac-Man` and `ms_pacman` both become `mspacman`.
    """
    return re.sub(r"[\W_]", "", name.casefold())


def is_same_env(written: str, env: str) -> bool:
    """Tell whether the user's key names `env`, ignoring case, punctuation and `ALE/...-v5`."""
    return normalize_name(env) in (
        normalize_name(written),
        normalize_name(re.sub(r"^ALE/|-v5$", "", written)),
    )


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """Return an InputError for an unknown `name`, where `what` is its kind, such as "learner".

    The message suggests the closest of the `valid` names, and lists them all if there are few.
    """
    names = list(dict.fromkeys(valid))
    folded = {normalize_name(each): each for each in names}
    message = f"Unknown {what}: {name!r}."
    if nearest := difflib.get_close_matches(normalize_name(str(name)), folded, n=1):
        message += f" Did you mean {folded[nearest[0]]}?"
    if 0 < len(names) <= 40:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def choose(what: str, name: str, valid: Iterable[str]) -> str:
    """Return the entry of `valid` that matches `name`, ignoring case and punctuation.

    If none does, this raises an InputError that calls the name an unknown `what`.
    """
    names = list(valid)
    for each in names:
        if normalize_name(each) == normalize_name(name):
            return each
    raise unknown(what, name, names)


def require_extra(extra: str, *modules: str, subject: str = "This") -> None:
    """Raise an InputError with the command that installs `extra`, if any of `modules` is missing.

    `subject` begins the message, and says what needs the module.
    """
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"{subject} needs {module}, which comes with the {extra} extra. "
                f'In your Longstride checkout, run: pip install ".[{extra}]"'
            )
