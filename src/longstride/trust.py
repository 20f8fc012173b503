"""A file is data: decide which code it may name.

Each public function that opens files runs inside `only_own_code`, and `plugins` asks here about
every name that it loads. So a name is checked however a file spelt it, and whichever key held it.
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
# A wrapper is an Env, and a policy is a Module. A network comes with its optimiser.
_BASES = (("gymnasium", "Env"), ("torch.nn", "Module"), ("torch.optim", "Optimizer"))
# Libraries read these from the current folder, and each can name code to run.
_SETTINGS_OF_LIBRARIES = (".numba_config.yaml", "matplotlibrc")


class _Call(NamedTuple):
    is_trusted: bool
    texts: set[str]  # what the user gave, and the names that have passed since


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextlib.contextmanager
def only_own_code(*given: Any, trust: bool = False) -> Iterator[None]:
    """In this block, take each name for a file's unless it is among what the user has `given`."""
    if not trust:
        refuse_settings_of_libraries()
    token = _call.set(_Call(trust, set(_texts(given))))
    try:
        yield
    finally:
        _call.reset(token)


def accepted_code() -> tuple[str, ...]:
    """Return what this block has accepted. A result keeps it, to open its own folder with."""
    return tuple(call.texts) if (call := _call.get()) else ()


def check_import(module: str, name: str) -> None:
    """Refuse a module that can't hold what a file may name, since importing it runs it."""
    if _is_given(module, name):
        return
    top, *inner = module.split(".")
    for folder in (Path.cwd(), *filter(is_users_path, map(Path, sys.path))):
        if _find_in(folder, top) and (run := _run_folder_around(Path(folder, top, *inner))):
            raise InputError(
                f"A file names {module}:{name}, which lies in the run folder {run}. {HINT}"
            )
    here = _find_in(Path.cwd(), top)
    is_pythons = top in sys.stdlib_module_names and not (here and here.has_location)
    if is_pythons or "__main__" in inner:
        raise _refusal(module, name)


def may_search_current_folder(module: str) -> bool:
    """Tell whether the current folder may go on `sys.path`, to import a module that has passed.

    There its files would stand in for any library. So a run folder goes there only for a module
    that is nowhere else, which `check_import` lets pass only if the user has asked for it.
    """
    if _run_folder_around(Path.cwd()) is None:
        return True
    top = module.partition(".")[0]
    is_elsewhere = top in sys.modules or importlib.util.find_spec(top) is not None
    return not is_elsewhere and _find_in(Path.cwd(), top) is not None


def refuse_settings_of_libraries() -> None:
    """Refuse to work in a run folder that holds a file which Numba or Matplotlib would obey."""
    for name in _SETTINGS_OF_LIBRARIES:
        if Path(name).exists() and (run := _run_folder_around(Path.cwd())):
            raise InputError(
                f"The run folder {run} holds {name}, which can make a library run code. "
                "Delete it, or work from another folder."
            )


def check_code(module: str, name: str) -> None:
    """Refuse a file's name unless it is an environment, wrapper or network class, or the user's."""
    code = getattr(sys.modules[module], name)
    bases = tuple(getattr(sys.modules[home], base) for home, base in _BASES if home in sys.modules)
    is_harmless = isinstance(code, type) and issubclass(code, bases)
    if not (is_harmless or _is_given(module, name) or _is_own(sys.modules[module], code)):
        raise _refusal(module, name)
    if call := _call.get():
        call.texts.update(_texts([f"{module}:{name}", code]))


def is_users(module: ModuleType | None) -> bool:
    """Tell whether a module is the user's own, and not Python's, ours or an installed one."""
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and Path(file).is_file() and is_users_path(Path(file))


def is_users_path(path: Path) -> bool:
    if {"site-packages", "dist-packages", "__pycache__"} & set(path.parts):
        return False
    return not any(map(path.resolve().is_relative_to, _NOT_THE_USERS))


def _find_in(folder: Path, module: str) -> ModuleSpec | None:
    """Find a top-level module in any form that Python imports, without running it."""
    PathFinder.invalidate_caches()
    return PathFinder.find_spec(module, [str(folder.absolute())])


def _run_folder_around(path: Path) -> Path | None:
    """Return the run folder that holds this path, or what it links to, if there is one."""
    for each in (path.absolute(), path.resolve()):
        for folder in (each, *each.parents):
            if os.path.lexists(folder / "study.json"):
                return folder
    return None


def _is_own(module: ModuleType, code: Any) -> bool:
    """What the user's module has only imported, as by `from os import remove`, isn't theirs."""
    holders = [
        each
        for each in list(sys.modules.values())
        if any(value is code for value in list(getattr(each, "__dict__", {}).values()))
    ]
    return all(each.__name__ == "__main__" or is_users(each) for each in (module, *holders))


def _is_given(module: str, name: str) -> bool:
    spelling = rf"(?<![\w.]){re.escape(module)}\s*[.:]\s*{re.escape(name)}(?![\w.])"
    call = _call.get()
    return call is None or call.is_trusted or any(re.search(spelling, t) for t in call.texts)


def _texts(value: Any) -> Iterator[str]:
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
