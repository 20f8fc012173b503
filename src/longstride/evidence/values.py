"""Evidence on all that the user's classes and functions call, capture and import."""

import array
import functools
import hashlib
import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from longstride.evidence import bytecode
from longstride.evidence.findings import Evidence
from longstride.evidence.modules import installed_files, is_users, reachable
from longstride.evidence.reads import MOST_BYTES
from longstride.fingerprint import digest

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, PurePath, range, Space)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_RECORDED = {"gymnasium", "numpy", "torch"}  # every folder has their versions
_MOST_OBJECTS = 10_000  # of libraries, under one name


def code_evidence(subject: str, roots: Iterable[Any]) -> Evidence:
    """Firm are the user's files, and arrays, tables and queues. Any other value may be a clock's
    or a cache's, and a package's new release seldom matters, so those are soft."""
    walk = _Walk()
    for root in roots:
        walk.add("the arguments", root)
    files, packages = reachable(walk.modules)
    firm = {f"{name}.py": digest(path.read_bytes()) for name, path in sorted(files.items())}
    firm |= {f"the data in {name} of {subject}": digest(each) for name, each in walk.tables.items()}
    soft = {f"{name} of {subject}": digest(each) for name, each in walk.values.items()}
    for package in sorted(packages - _RECORDED):
        soft[f"the package {package}"] = digest(installed_files(package))
    unknown = (f"{name} of {subject} can't be read" for name in sorted(walk.unreadable))
    return Evidence(firm, soft, tuple(unknown))


def held_evidence(subject: str, attributes: Mapping[str, Any]) -> Evidence:
    """On the arrays and tables that an object holds, however they were loaded."""
    walk = _Walk()
    for name, value in attributes.items():
        if _is_table(value):
            walk.add(name, value)
    return Evidence(soft={f"self.{k} of {subject}": digest(v) for k, v in walk.tables.items()})


def _is_table(value: Any) -> bool:
    kind = type(value)
    is_array = hasattr(kind, "__array__") and not isinstance(value, np.generic)
    return is_array or hasattr(kind, "tocoo") or isinstance(value, deque | array.array | bytearray)


def _is_own(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    return module_name == "__main__" or module is None or is_users(module)


class _Walk:
    """Each variable and definition is described under its own name, so that a change has one."""

    def __init__(self) -> None:
        self.values: dict[str, list[str]] = defaultdict(list)
        self.tables: dict[str, list[str]] = defaultdict(list)
        self.modules: set[str] = set()
        self.unreadable: set[str] = set()
        self._waiting: deque[type | FunctionType] = deque()
        self._definitions: set[type | FunctionType] = set()
        self._variables: set[tuple[str, int]] = set()

    def add(self, name: str, value: Any) -> None:
        self._variable(name, value)
        while self._waiting:
            if (code := self._waiting.popleft()) not in self._definitions:
                self._definitions.add(code)
                self._class(code) if isinstance(code, type) else self._function(code)

    def _variable(self, name: str, value: Any) -> None:
        if (name, id(value)) in self._variables:
            return
        self._variables.add((name, id(value)))
        contents = _Contents()
        try:
            described = contents.describe(value)
            if not isinstance(value, type | FunctionType | ModuleType):
                self.values[name].append(digest(described))
        except RecursionError:
            contents.is_whole = False
        if contents.tables:
            self.tables[name].append(digest(contents.tables))
        if not contents.is_whole:
            self.unreadable.add(name)
        self.modules |= contents.modules
        self._waiting += contents.definitions

    def _class(self, code: type) -> None:
        self.modules.add(code.__module__)
        if _is_own(code.__module__):
            self._waiting += code.__bases__
            for name, member in vars(code).items():
                is_slot = type(member).__name__ in ("member_descriptor", "_abc_data")
                if isinstance(member, FunctionType) or not (name[:2] == "__" or is_slot):
                    self._variable(f"{code.__name__}.{name}", member)

    def _function(self, function: FunctionType) -> None:
        code, home = function.__code__, function.__globals__.get("__name__", "")
        self.modules.add(home)
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                variables[name] = cell.cell_contents
            except ValueError:  # it has not been assigned yet
                continue
        if not _is_own(home):  # but a library's decorator may hold the user's function
            self._waiting += (each for each in variables.values() if type(each) is FunctionType)
            return
        self.values[f"the code {function.__name__}"].append(digest(bytecode.instructions(code)))
        self.modules.update(bytecode.names_imported(code))
        read = sorted(bytecode.globals_read(code) & function.__globals__.keys())
        variables |= {name: function.__globals__[name] for name in read}
        attributes = sorted({name for each in bytecode.nested(code) for name in each.co_names})
        for name, value in list(variables.items()):
            if isinstance(value, ModuleType) and is_users(value):
                own = vars(value)
                variables |= {f"{name}.{each}": own[each] for each in attributes if each in own}
        if defaults := [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
            variables[f"the defaults in {function.__name__}"] = defaults
        written = bytecode.names_written(code)
        for name, value in variables.items():
            if name not in written:
                self._variable(name, value)


class _Contents:
    """Of one value. The classes, functions and modules in it are only named."""

    def __init__(self) -> None:
        self.tables: list[Any] = []
        self.definitions: list[type | FunctionType] = []
        self.modules: set[str] = set()
        self.is_whole = True
        self._seen: dict[int, Any] = {}
        self._objects = 0

    def describe(self, value: Any, in_library: bool = False) -> Any:
        def each_of(items: Iterable[Any]) -> list[Any]:
            return [self.describe(item, in_library) for item in items]

        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, _GENERATORS):  # whose state is another in each process
            return type(value).__name__
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            self.definitions.append(value)
            return value.__qualname__
        if type(value) is tuple:
            return each_of(value)
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        if isinstance(value, dict):
            return each_of(value.items())
        if isinstance(value, list | tuple):
            return each_of(value)
        if isinstance(value, set | frozenset):
            return sorted(map(digest, each_of(value)))
        if isinstance(value, functools.partial):
            return each_of([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return each_of([value.__func__, value.__self__])
        if isinstance(value, property):
            return each_of([value.fget])
        if isinstance(value, functools.cached_property):
            return each_of([value.func])
        try:
            return self._object(value, in_library)
        except Exception:  # a lock, a socket, or whatever else its own code refuses
            self.is_whole = False
            return type(value).__name__

    def _object(self, value: Any, in_library: bool) -> Any:
        if _is_table(value):
            described = self._table(value)
            if not in_library:
                self.tables.append(described)
            return described
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return self.describe(value.__wrapped__)
        is_own = _is_own(type(value).__module__)
        self._objects += not is_own
        if self._objects > _MOST_OBJECTS:
            raise OverflowError
        # The parts from which pickle would build it again. Its items come as iterators.
        parts = value.__reduce_ex__(4)
        if isinstance(parts, tuple):
            parts = (*parts[:3], *(list(items or ()) for items in parts[3:5]))
        is_record = is_own or type(value).__module__ in ("argparse", "types")
        return self.describe((type(value), parts), in_library or not is_record)

    def _table(self, value: Any) -> Any:
        if isinstance(value, deque):
            return digest(self.describe(list(value), in_library=True))
        if hasattr(type(value), "tocoo"):  # of SciPy
            entries = value.tocoo(copy=True)
            entries.sum_duplicates()
            return [value.shape, *map(self._table, [*entries.coords, entries.data])]
        if hasattr(type(value), "columns") and hasattr(value, "items"):  # of pandas
            columns = [[str(name), self._table(column)] for name, column in value.items()]
            return [columns, self._table(value.index)]
        if getattr(value, "nbytes", 0) > MOST_BYTES:
            raise OverflowError
        numbers = np.asarray(value.detach().cpu() if hasattr(type(value), "detach") else value)
        if numbers.dtype.kind in "OT":
            return digest(self.describe(numbers.tolist(), in_library=True))
        return [numbers.shape, str(numbers.dtype), hashlib.sha256(numbers.tobytes()).hexdigest()]
