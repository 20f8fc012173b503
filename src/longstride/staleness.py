"""How we know that a stored trial is stale.

A trial records its inputs: a digest of each piece of code and data that its outcome may depend on,
under a name that a message can show. It is stale once any of them differs. A false alarm only costs
compute, while a miss costs the truth, so whatever can't be read counts as changed.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import io
import json
import os
import random
import sys
import sysconfig
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from longstride import plugins

Inputs = dict[str, str]

LONGSTRIDE = "Longstride itself"
_FILE = "the file "
_MOST_BYTES = 2**30  # A larger file is known by its size and date.
_PACKAGE = Path(__file__).parent.resolve()
_NOT_THE_USERS = (
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")),
    *map(Path, ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", "/System")),
    _PACKAGE,
)


def digest(value: Any) -> str:
    """Return a short hash of bytes or of plain data."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=repr).encode()
    return hashlib.sha256(value).hexdigest()[:20]


def changed_inputs(recorded: Iterable[tuple[str, str]], current: Mapping[str, str]) -> list[str]:
    """Name the recorded inputs that are different now. Files are read again from the disk."""

    def now(name: str, then: str) -> str:
        if name.startswith(_FILE):
            return _file_digest(Path(name.removeprefix(_FILE)).absolute())
        return current.get(name, then)

    return sorted({name for name, then in recorded if now(name, then) != then})


# Files


def is_users(module: ModuleType | None) -> bool:
    """Tell whether a module is the user's own, and not Python's, ours or an installed one."""
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and Path(file).is_file() and _is_users_path(Path(file))


def _is_users_path(path: Path) -> bool:
    if {"site-packages", "dist-packages", "__pycache__"} & set(path.parts):
        return False
    return not any(map(path.resolve().is_relative_to, _NOT_THE_USERS))


def _file_input(path: Path) -> tuple[str, str]:
    """Files below the current folder are named from it, so that a project can be moved."""
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{_FILE}{name.as_posix()}", _file_digest(path)


def _file_digest(path: Path) -> str:
    try:
        if path.is_dir():
            return digest(sorted(each.name for each in path.iterdir() if each.name[0] not in "._"))
        status = path.stat()
        if status.st_size > _MOST_BYTES or not path.is_file():
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except (OSError, ValueError):
        return "missing"


class _Reads:
    """The files and folders that were read since it was made, each as it was at that moment."""

    def __init__(self) -> None:
        self.inputs: Inputs = {}
        self._names: dict[Path, str | None] = {}

    def note_read(self, path: Path) -> None:
        if path in self._names:
            return
        self._names[path] = None  # which also hides our own reading of it from the hook
        is_hidden = path.is_relative_to(Path.home()) and any(p[0] == "." for p in path.parts)
        is_cache = is_hidden and not path.is_relative_to(Path.cwd())
        if _is_users_path(path) and not is_cache:
            name, self.inputs[name] = _file_input(path)
            self._names[path] = name

    def note_written(self, path: Path) -> None:
        """What the code writes is a log or a cache, and no input. So are the folders above it."""
        for each in (path, *path.parents):
            self.inputs.pop(self._names.get(each) or "", None)
            self._names[each] = None


_watching: list[_Reads] = []
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = {"open", "exec", "sqlite3.connect", "os.listdir", "os.scandir"}
_EVENTS |= {"os.mkdir", "os.remove", "os.rename"}


@contextlib.contextmanager
def files_read() -> Iterator[Inputs]:
    """Give the user's files that Python reads or imports in this block, as it reads them."""
    _install_hook()
    _watching.append(reads := _Reads())
    try:
        yield reads.inputs
    finally:
        _watching.remove(reads)


@functools.cache
def _install_hook() -> None:
    """This is done once, since an audit hook can't be removed."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watching:
        return
    name = arguments[event == "os.rename"]
    name = getattr(name, "co_filename", name)  # of a module that is being imported
    if not isinstance(name, str | bytes | os.PathLike) or os.fsdecode(name)[:1] in ("", "<"):
        return
    path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
    if event in ("os.listdir", "os.scandir"):  # Python lists these folders to look for modules.
        if path == Path.cwd() or str(path) in sys.path or (path / "__init__.py").exists():
            return
        is_written = False
    else:
        is_written = event.startswith("os.") or (event == "open" and arguments[2] & _WRITING)
    for reads in _watching:
        reads.note_written(path) if is_written else reads.note_read(path)


# Packages


@functools.cache
def longstride_inputs() -> Inputs:
    """Two commits may have one version number, so Longstride is known by its source."""
    files = sorted(_PACKAGE.rglob("*.py"), key=Path.as_posix)
    return {LONGSTRIDE: digest([file.read_text("utf-8") for file in files])}


def package_inputs(modules: Iterable[str]) -> Inputs:
    """Identify the installed packages of these modules by the hashes that the installer noted."""
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    return {f"the package {name}": _package_digest(name) for name in packages - {"longstride"}}


def _package_digest(package: str) -> str:
    found = []
    by_name = list(importlib.metadata.distributions(name=package))
    for each in by_name or map(importlib.metadata.distribution, _owners().get(package, ())):
        lines = (each.read_text("RECORD") or "").splitlines()
        own = [line for line in lines if line.startswith(package) and ".dist-info/" not in line]
        found += [each.version, *sorted(line for line in own if ".pyc," not in line)]
    return digest(found)


@functools.cache
def _owners() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


# Code and values

# For a variable that Longstride's own runs have changed in this process, such as a counter: its
# name and its digest afterwards, and the digest that it had before them.
_before_our_runs: dict[tuple[str, str], str] = {}


class UserCode:
    """The inputs of some of the user's classes and functions: all that they call and refer to."""

    def __init__(self, *roots: Any) -> None:
        self._roots: list[Any] = []
        # Other code has other names, which would have nothing to be compared with.
        self._digests: Inputs = {"the code": digest([plugins.name_of(each) for each in roots])}
        self.add(*roots)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, ()  # Workers don't need it, and may be unable to unpickle its roots.

    def add(self, *roots: Any) -> None:
        self._roots += [each for each in roots if not any(each is old for old in self._roots)]
        for name, found in _Walk(self._roots).digests().items():
            self._digests.setdefault(name, _before_our_runs.get((name, found), found))

    def inputs(self, subject: str) -> Inputs:
        shared = (_FILE, "the package ")
        return {
            name if name.startswith(shared) else f"{name} (in {subject})": each
            for name, each in self._digests.items()
        }

    def forget_side_effects(self) -> None:
        """Call this after running the code, so that a count that it keeps is no change."""
        for name, found in _Walk(self._roots).digests().items():
            if self._digests.get(name, found) != found and not name.startswith(_FILE):
                _before_our_runs[name, found] = self._digests[name]


_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, PurePath, range, Space)
# These hold no data, or a state that is another in each process.
_STATEFUL = (random.Random, np.random.Generator, np.random.RandomState, io.IOBase, type(os.environ))
_STATEFUL += (type(threading.Lock()), type(threading.RLock()))  # type: ignore[assignment]


class _Walk:
    """It follows the user's code from some roots, and describes each variable under its name.

    A script also holds the call to Longstride, whose edits must not count, so only what the roots
    reach of it does. Any other module of the user's also counts as a file.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._described: dict[str, list[Any]] = defaultdict(list)
        self._modules: set[str] = set()
        self._definitions: set[Any] = set()
        self._waiting: deque[Any] = deque()
        self._seen: dict[int, tuple[int, Any]] = {}
        for root in roots:
            self._variable(getattr(root, "id", None) or plugins.name_of(root), root)
        while self._waiting:
            if (each := self._waiting.popleft()) not in self._definitions:
                self._definitions.add(each)
                self._class(each) if isinstance(each, type) else self._function(each)

    def digests(self) -> Inputs:
        own = {name for name in self._modules if _is_own(name)}
        modules = [sys.modules.get(name) for name in own - {"__main__"}]
        files = [Path(str(each.__file__)).absolute() for each in modules if each and is_users(each)]
        found = {name: digest(sorted(set(each))) for name, each in self._described.items()}
        return found | dict(map(_file_input, files)) | package_inputs(self._modules - own)

    def _variable(self, name: str, value: Any) -> None:
        self._seen = {}
        try:
            self._described[name].append(digest(self._describe(value)))
        except Exception:  # Its own code refuses, or it is nested too deeply.
            self._described[f"{name}, which can't be read,"].append(uuid.uuid4().hex)

    def _class(self, kind: type) -> None:
        self._modules.add(kind.__module__)
        if _is_own(kind.__module__):
            self._variable(kind.__qualname__, kind.__bases__)
            for name, member in list(vars(kind).items()):
                is_pythons = name.startswith(("__", "_abc_")) and type(member) is not FunctionType
                if not is_pythons and not name.startswith("__annotate"):
                    self._variable(f"{kind.__qualname__}.{name}", member)

    def _function(self, function: FunctionType) -> None:
        code, name = function.__code__, function.__qualname__
        self._modules.add(home := function.__globals__.get("__name__", ""))
        variables = {}
        for free, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has not been assigned yet.
                variables[free] = cell.cell_contents
        if not _is_own(home):  # A library's decorator or schedule may hold what the user gave it.
            given = (FunctionType, *_PLAIN)
            self._variable(name, [each for each in variables.values() if isinstance(each, given)])
            return
        self._variable(name, [_instructions(code), function.__defaults__, function.__kwdefaults__])
        operations = [each for inner in _nested(code) for each in dis.get_instructions(inner)]
        names = {each.argval for each in operations if isinstance(each.argval, str)}
        package = function.__globals__.get("__package__")
        for each in operations:
            if each.opname == "LOAD_GLOBAL" and each.argval in function.__globals__:
                variables[each.argval] = function.__globals__[each.argval]
            elif each.opname == "IMPORT_NAME":
                module = sys.modules.get(each.argval) or sys.modules.get(f"{package}.{each.argval}")
                variables |= {each.argval: module} if module else {}
        if names & {"environ", "getenv"}:
            self._variable(f"os.environ in {name}", [os.environ.get(key) for key in sorted(names)])
        self._variables(variables, names, set())

    def _variables(self, variables: Mapping[str, Any], names: set[str], done: set[str]) -> None:
        """Of a module of the user's, those attributes count whose `names` the code has."""
        for name, value in variables.items():
            self._variable(name, value)
            if isinstance(value, ModuleType) and is_users(value) and value.__name__ not in done:
                used = {f"{name}.{key}": vars(value)[key] for key in names & vars(value).keys()}
                self._variables(used, names, done | {value.__name__})

    def _describe(self, value: Any) -> Any:
        """Return plain data that changes when the value does. Code in it is queued, and named."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, _STATEFUL):
            return type(value).__name__
        if isinstance(value, ModuleType):
            self._modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            self._waiting.append(value)
            return value.__qualname__
        if type(value) is not tuple:
            if id(value) in self._seen:
                return self._seen[id(value)][0]
            self._seen[id(value)] = len(self._seen), value
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(each)) for each in value)
        return [self._describe(part) for part in _parts(value)]


def _parts(value: Any) -> Iterable[Any]:
    """Take a value apart, for the most part as pickle would."""
    kind = type(value)
    if kind in (list, tuple):
        return value
    if kind in (dict, MappingProxyType):
        return value.items()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property | functools.cached_property):
        return [getattr(value, name, None) for name in ("fget", "fset", "func")]
    if isinstance(value, np.ndarray) or hasattr(kind, "untyped_storage"):  # or torch's tensor
        array = value if isinstance(value, np.ndarray) else value.numpy(force=True)
        content = array.tolist() if array.dtype.kind in "OT" else digest(array.tobytes())
        return array.shape, str(array.dtype), content
    if isinstance(value, staticmethod | classmethod) or (
        callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    ):
        return [value.__wrapped__]
    reduce = copyreg.dispatch_table.get(kind)
    parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts]
    return [kind, *parts[:3], *(list(items or ()) for items in parts[3:5])]


def _is_own(name: str) -> bool:
    return name == "__main__" or name not in sys.modules or is_users(sys.modules[name])


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[Any]:
    """Say what the code does, whatever the lines and comments around it."""
    return [
        (each.co_code, each.co_names, [c for c in each.co_consts if not isinstance(c, CodeType)])
        for each in _nested(code)
    ]
