"""Load users' own code by `module:Name`, with the current folder importable."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from longstride import trust
from longstride.errors import InputError, StudyError, unknown


def import_module(name: str) -> ModuleType:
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
    """Return the class or function that `module:Name` names. A callable is returned as it is."""
    if not isinstance(reference, str):
        if not callable(reference):
            raise InputError(f"Give the {what} as a class or function, not {reference!r}.")
        return reference
    module, name, code = find(reference)
    if code is None:
        raise unknown(f"{what} in {module.__name__}", name, callables(module))
    return code


def find(reference: str) -> tuple[ModuleType, str, Any]:
    """Return the module, the name and any callable of `module:Name`, unless `trust` refuses it."""
    module_name, _, name = (part.strip() for part in reference.partition(":"))
    trust.check_import(module_name, name)
    module = import_module(module_name)
    if not callable(code := getattr(module, name, None)):
        return module, name, None
    trust.check_code(module_name, name)
    return module, name, code


def callables(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]


def name_of(code: Any) -> str:
    """Return the `module:Name` of a class or function."""
    if isinstance(code, str):
        return code
    code = getattr(code, "func", code)  # functools.partial
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def is_importable(name: str) -> bool:
    """Tell whether another process could find this `module:Name`, as it can't a script's code."""
    return "__main__" not in name and "<" not in name
