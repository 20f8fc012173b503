"""Load classes and functions that are named as `module:Name`, and find the names of given ones.

Modules in the current folder can be named too. `trust.py` decides which names a file may give.
"""

import functools
import importlib
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from longstride import trust
from longstride.errors import InputError, StudyError, unknown


def import_module(name: str) -> ModuleType:
    """Import a module by name, looking in the current folder as well as the installed packages.

    A missing module raises an InputError, and one that fails as it is imported a StudyError.
    """
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is not a module name. For my/code.py, write my.code.")
    if name in sys.modules:
        return sys.modules[name]
    if (folder := str(Path.cwd())) not in sys.path and trust.may_search_current_folder(name):
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {name!r} in the current folder or among the installed ones."
            ) from None
        raise StudyError(f"Importing {name} failed:\n{traceback.format_exc()}") from error


def load(reference: Any, what: str) -> Any:
    """Return the class or function that `module:Name` names. A callable is returned as it is.

    `what` is the word for it in error messages, such as "wrapper".
    """
    if not isinstance(reference, str):
        if not callable(reference):
            raise InputError(f"Give the {what} as a class or function, not {reference!r}.")
        return reference
    module, name, code = find(reference)
    if code is None:
        raise unknown(f"{what} in {module.__name__}", name, callables(module))
    return code


def find(reference: str) -> tuple[ModuleType, str, Any]:
    """Import the module of `module:Name`, and return (module, name, the callable or None).

    This raises an InputError if the name comes from a file that may not give it: see trust.py.
    """
    module_name, _, name = (part.strip() for part in reference.partition(":"))
    if "<" in name:
        raise InputError(why_not_importable(reference))
    trust.check_import(module_name, name)
    module = import_module(module_name)
    if not callable(code := getattr(module, name, None)):
        return module, name, None
    trust.check_code(module_name, name)
    return module, name, code


def callables(module: ModuleType) -> list[str]:
    """Return the public names of a module's classes and functions."""
    return [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]


def name_of(code: Any) -> str:
    """Return the `module:Name` of a class or function. A string is returned as it is.

    If importing that name would give a different object, the name ends in a tag such as
    `<partial>`, like Python's own `<lambda>`.

    >>> name_of(functools.partial(round, ndigits=2))
    'builtins:round<partial>'
    """
    if isinstance(code, str):
        return code
    if isinstance(code, functools.partial):
        return name_of(code.func) + ("<partial>" if code.args or code.keywords else "")
    if not hasattr(code, "__qualname__"):
        return f"{name_of(type(code))}<object>"
    name = f"{code.__module__}:{code.__qualname__}"
    if inspect.ismethod(code):
        return f"{name}<method>"
    # A decorator copies a function's name, under which the module may hold the undecorated one.
    in_module = getattr(sys.modules.get(code.__module__), code.__qualname__, None)
    is_decorated = (
        in_module is not None and in_module is not code and in_module is inspect.unwrap(code)
    )
    return f"{name}<decorated>" if is_decorated else name


def is_importable(name: str) -> bool:
    """Tell whether another process could import this `module:Name`.

    It can't if the code is defined in the main script, or has no name of its own, like a lambda.
    """
    return "__main__" not in name and "<" not in name


def why_not_importable(name: str) -> str:
    """Return a message that says why this `module:Name` can't be imported, and how to fix that."""
    if name.endswith("<partial>"):
        cause = "is a functools.partial, whose arguments a name can't hold"
    elif "<" in name:
        cause = "is a callable that has no name of its own in a module"
    else:
        cause = "was defined in a script, which no other can import"
    return (
        f"{name} {cause}, so it can't be found again. Write it as a function or class in a "
        "module, and give that."
    )
