"""Decide which code a file may name, so that opening someone's file doesn't run arbitrary code.

Study files, variant files, saved models and run folders can name code as `module:Name`. Without
`--trust`, a file may name only the user's own code, an environment, wrapper, network or optimiser
class, or a name that the user also gave in the same call.

Each public function that opens files runs inside `only_own_code`, and `plugins` asks this module
about every name that it loads. So a name is checked however a file spelt it, and whichever key held
it.
"""

import contextlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from longstride.errors import InputError

HINT = "If you trust the file's author, pass --trust, which is trust=True in Python."
_NOT_THE_USERS = (
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")),
    *map(Path, ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", "/usr/bin", "/System")),
    Path(sys.executable).resolve(),
    Path(__file__).parent.resolve(),
)
# A file may name any subclass of these. Wrappers are Envs, policies are Modules, and a saved
# network names its optimiser.
_BASES = (("gymnasium", "Env"), ("torch.nn", "Module"), ("torch.optim", "Optimizer"))
# Libraries read these from the current folder, and each can name code to run.
_SETTINGS_OF_LIBRARIES = (".numba_config.yaml", "matplotlibrc")


class _Call(NamedTuple):
    """What the innermost `only_own_code` block allows."""

    is_trusted: bool
    texts: set[str]  # the texts that the user gave, and the names that have been accepted since


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextlib.contextmanager
def only_own_code(*given: Any, trust: bool = False) -> Iterator[None]:
    """Restrict the `module:Name` references that can be loaded in this block.

    `given` holds the user's own arguments, and any name that occurs in them is allowed. Every other
    name is assumed to come from a file, and is checked. `trust=True` allows all names.
    """
    if not trust:
        refuse_settings_of_libraries()
    token = _call.set(_Call(trust, set(_texts(given))))
    try:
        yield
    finally:
        _call.reset(token)


def accepted_code() -> tuple[str, ...]:
    """Return the texts and names that the enclosing `only_own_code` block has accepted so far.

    A result keeps these, so that its own folder can be opened later without `trust`.
    """
    return tuple(call.texts) if (call := _call.get()) else ()


def check_import(module: str, name: str) -> None:
    """Raise an InputError if a file names a module that is unsafe even to import.

    Importing a module runs it, so this check comes first. It refuses modules in a run folder, in
    the standard library, and a package's `__main__`, unless the user gave the name.
    """
    if _is_given(module, name):
        return
    top, *inner = module.split(".")
    for folder in (Path.cwd(), *filter(is_users_path, map(Path, sys.path))):
        if _find_in(folder, top) and (run_folder := _run_folder_around(Path(folder, top, *inner))):
            raise InputError(
                f"A file names {module}:{name}, which lies in the run folder {run_folder}. {HINT}"
            )
    local = _find_in(Path.cwd(), top)
    is_stdlib = top in sys.stdlib_module_names and not (local and local.has_location)
    if is_stdlib or "__main__" in inner:
        raise _refusal(module, name)


def may_search_current_folder(module: str) -> bool:
    """Tell whether the current folder may be put on `sys.path` in order to import `module`.

    On the path, the folder's files could replace any library. So inside a run folder this is true
    only for a module that exists there and nowhere else, which `check_import` allows only if the
    user named it.
    """
    if _run_folder_around(Path.cwd()) is None:
        return True
    top = module.partition(".")[0]
    is_elsewhere = top in sys.modules or importlib.util.find_spec(top) is not None
    return not is_elsewhere and _find_in(Path.cwd(), top) is not None


def refuse_settings_of_libraries() -> None:
    """Raise an InputError if we work in a run folder that has a Numba or Matplotlib config file.

    Those libraries read such files from the current folder, and the files can name code to run.
    """
    for name in _SETTINGS_OF_LIBRARIES:
        if Path(name).exists() and (run := _run_folder_around(Path.cwd())):
            raise InputError(
                f"The run folder {run} holds {name}, which can make a library run code. "
                "Delete it, or work from another folder."
            )


def check_code(module: str, name: str) -> None:
    """Raise an InputError unless a file may name this attribute of an already imported module.

    It may name an environment, wrapper, network or optimiser class, the user's own code, or what
    the user gave in this call. A name that passes is remembered for `accepted_code`.
    """
    code = getattr(sys.modules[module], name)
    bases = tuple(getattr(sys.modules[home], base) for home, base in _BASES if home in sys.modules)
    is_harmless = isinstance(code, type) and issubclass(code, bases)
    if not (is_harmless or _is_given(module, name) or _is_own(sys.modules[module], code)):
        raise _refusal(module, name)
    if call := _call.get():
        call.texts.update(_texts([f"{module}:{name}", code]))


def is_users(module: ModuleType | None) -> bool:
    """Tell whether a module is the user's own, and not from Python, Longstride or site-packages."""
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and Path(file).is_file() and is_users_path(Path(file))


def is_users_path(path: Path) -> bool:
    """Tell whether a path is outside Python, Longstride, site-packages and system folders."""
    if {"site-packages", "dist-packages", "__pycache__"} & set(path.parts):
        return False
    return not any(map(path.resolve().is_relative_to, _NOT_THE_USERS))


def _find_in(folder: Path, module: str) -> ModuleSpec | None:
    """Look for a top-level module in a folder without running it, and return its spec or None."""
    PathFinder.invalidate_caches()
    return PathFinder.find_spec(module, [str(folder.absolute())])


def _run_folder_around(path: Path) -> Path | None:
    """Return the run folder that contains this path or its link's target, or None."""
    for each in (path.absolute(), path.resolve()):
        for folder in (each, *each.parents):
            if os.path.lexists(folder / "study.json"):
                return folder
    return None


def _is_own(module: ModuleType, code: Any) -> bool:
    """Tell whether `code` is the user's own, because only the user's modules hold it.

    What the user's module has merely imported, as by `from os import remove`, doesn't count.
    """
    holders = [
        each
        for each in list(sys.modules.values())
        if any(value is code for value in list(getattr(each, "__dict__", {}).values()))
    ]
    return all(each.__name__ == "__main__" or is_users(each) for each in (module, *holders))


def _is_given(module: str, name: str) -> bool:
    """Tell whether `module:name` needs no check, as the user gave it or all names are allowed."""
    spelling = rf"(?<![\w.]){re.escape(module)}\s*[.:]\s*{re.escape(name)}(?![\w.])"
    call = _call.get()
    return call is None or call.is_trusted or any(re.search(spelling, t) for t in call.texts)


def _texts(value: Any) -> Iterator[str]:
    """Yield the strings, and the names of classes and functions, in the user's nested arguments."""
    if isinstance(value, str):
        if not os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111
            yield value  # A path is left out, since the file's author may have chosen it.
    elif isinstance(value, Mapping | list | tuple):
        for each in value.items() if isinstance(value, Mapping) else value:
            yield from _texts(each)
    elif hasattr(value, "__qualname__"):
        yield f"{getattr(value, '__module__', '')}:{value.__qualname__}"
    else:
        yield from getattr(value, "accepted_code", ())


def _refusal(module: str, name: str) -> InputError:
    return InputError(
        f"A file names {module}:{name}, which is neither your own code nor an environment, "
        f"wrapper or network class. {HINT}"
    )
