"""Tell whether a stored trial is stale, because code or data that it depended on has changed.

A trial records its inputs: a digest of each piece of code and data that its outcome may depend on,
under a name that a message can show. It is stale once any of them differs. Inputs have three
sources, each with a section below:

- the user's files that Python reads during the trial, which an audit hook notices;
- the installed packages, and Longstride's own source;
- the user's classes and functions, with all the code and values that they refer to.

A false alarm only costs compute, while a missed change gives a wrong result. So whatever can't be
read counts as changed.
"""

import argparse
import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import io
import itertools
import json
import os
import random
import re
import sys
import threading
import time
import traceback
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from longstride import plugins
from longstride.trust import is_users, is_users_path

Inputs = dict[str, str]  # a digest for each input, by a name such as "the file maps/a.txt"

LONGSTRIDE = "Longstride itself"
KERNEL_SUFFIXES = (".nbi", ".nbc", ".nbsum")  # Numba's cache files never count as inputs.
_FILE = "the file "
_MAX_HASHED_BYTES = 2**30  # A larger file is identified by its size and modification time.
_PACKAGE = Path(__file__).parent.resolve()


def digest(value: Any) -> str:
    """Return a short hash of bytes or of plain data."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=repr).encode()
    return hashlib.sha256(value).hexdigest()[:20]


def changed_inputs(recorded: Iterable[tuple[str, str]], current: Mapping[str, str]) -> list[str]:
    """Return the sorted names of the recorded (name, digest) inputs that have changed.

    Files are read again from the disk. Other inputs are compared with `current`, and count as
    unchanged if `current` lacks them.
    """

    def current_digest(name: str, old: str) -> str:
        if name.startswith(_FILE):
            return _file_digest(Path(name.removeprefix(_FILE)).absolute())
        return current.get(name, old)

    return sorted({name for name, old in recorded if current_digest(name, old) != old})


# Files


def _file_input(path: Path) -> tuple[str, str]:
    """Return a file's input name and its digest.

    A file below the current folder is named by its relative path, so that a project can be moved.
    """
    name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{_FILE}{name.as_posix()}", _file_digest(path)


def _file_digest(path: Path) -> str:
    """Return a digest of a file's content, a folder's listing, or a glob pattern's matches."""
    try:
        if "*" in path.name:
            return digest(sorted(each.name for each in path.parent.glob(path.name)))
        if path.is_dir():
            return digest(sorted(each.name for each in path.iterdir() if each.name[0] not in "._"))
        status = path.stat()
        if status.st_size > _MAX_HASHED_BYTES or not path.is_file():
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except (OSError, ValueError):
        return "missing"


class _Reads:
    """A record of the user's files and folders that were read, with their digests at first read."""

    def __init__(self) -> None:
        self.inputs: Inputs = {}
        self.has_children = False  # whether a subprocess was started
        self._started = time.time()
        # Python reads the main script to quote it in warnings, which doesn't make it an input.
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        # This maps each path seen so far to its name in `inputs`, or to None if it is no input.
        self._names: dict[Path, str | None] = {Path(script).absolute(): None} if script else {}

    def note_read(self, path: Path) -> None:
        """Record a path as an input, if it is the user's and has not been seen before."""
        if path in self._names:
            return
        self._names[path] = None  # This also makes the hook ignore our own read, for the digest.
        is_hidden = path.is_relative_to(Path.home()) and any(p[0] == "." for p in path.parts)
        # Libraries keep caches in the home's hidden folders, which differ from machine to machine.
        is_cache = is_hidden and not path.is_relative_to(Path.cwd()) and not _user_is_reading()
        if is_users_path(path) and not (is_cache or path.suffix in KERNEL_SUFFIXES):
            name, file_digest = _file_input(path)
            self.inputs[name] = file_digest
            self._names[path] = name

    def note_written(self, path: Path) -> None:
        """Exclude a written path and its parent folders from the inputs, as a log or a cache."""
        for each in (path, *path.parents):
            self.inputs.pop(self._names.get(each) or "", None)
            self._names[each] = None

    def drop_outputs(self) -> None:
        """Remove inputs that turned out to be outputs.

        These are files that changed while a subprocess ran, and glob patterns whose matches
        changed, as when the trial wrote new logs.
        """
        for path, name in list(self._names.items()):
            if name in self.inputs and (self.has_children or "*" in path.name):
                is_new = path.is_file() and path.stat().st_mtime >= self._started
                if is_new or _file_digest(path) != self.inputs[name]:
                    del self.inputs[name]


def _user_is_reading() -> bool:
    """Tell from the call stack whether the user's code made this read.

    The answer is no if the read comes from Longstride, or from a library that is being imported.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if file.startswith("<frozen importlib"):
            return False
        if module != __name__ and module.startswith("longstride."):
            return False
        if not file.startswith("<frozen") and is_users_path(Path(file)):
            return True
    return False


_active_reads: list[_Reads] = []


@contextlib.contextmanager
def files_read() -> Iterator[Inputs]:
    """Give a dictionary that collects digests of the user's files read or imported in the block."""
    _install_hook()
    _active_reads.append(reads := _Reads())
    try:
        yield reads.inputs
    finally:
        _active_reads.remove(reads)
        reads.drop_outputs()


@functools.cache
def _install_hook() -> None:
    """Install the audit hook that watches file access, only once, since hooks can't be removed."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass the paths that an audit event reads or writes to each active `files_read` block."""
    if not _active_reads:
        return
    read: list[Any] = []
    written: list[Any] = []
    match event:
        case "open":
            is_written = arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
            (written if is_written else read).append(arguments[0])
        case "os.mkdir" | "os.remove" | "os.rename":
            written.append(arguments[1] if event == "os.rename" else arguments[0])
        case "exec":  # A module is being imported.
            read.append(getattr(arguments[0], "co_filename", None))
        case "sqlite3.connect" | "glob.glob":
            read.append(arguments[0])
        case "pathlib.Path.glob":
            read.append(arguments[0] / arguments[1])
        case "os.listdir" | "os.scandir":  # Python itself lists the folders that hold modules.
            import_folders = (Path.cwd(), *map(Path, sys.path))
            read += [
                p
                for p in _paths(arguments)
                if p not in import_folders and not (p / "__init__.py").exists()
            ]
        case "subprocess.Popen" | "os.system":  # The files that a command names are its inputs.
            command = arguments[1] if event == "subprocess.Popen" else arguments[0]
            words = command if isinstance(command, list | tuple) else [command]
            words = [*words, *(word for each in words for word in os.fsdecode(each).split())]
            read += filter(os.path.isfile, _paths(words))
            for reads in _active_reads:
                reads.has_children = True
    for reads in _active_reads if read or written else ():
        for path in _paths(read):
            reads.note_read(path)
        for path in _paths(written):
            reads.note_written(path)


def _paths(names: Iterable[Any]) -> list[Path]:
    """Convert names to absolute paths, skipping non-paths such as descriptors and `<string>`."""
    texts = (os.fsdecode(each) for each in names if isinstance(each, str | bytes | os.PathLike))
    return [Path(os.path.abspath(each)) for each in texts if each[:1] not in ("", "<")]  # noqa: PTH100


# Packages


@functools.cache
def longstride_inputs() -> Inputs:
    """Return a digest of Longstride's own source, since two commits may share a version number."""
    files = sorted(_PACKAGE.rglob("*.py"), key=Path.as_posix)
    return {LONGSTRIDE: digest([file.read_text("utf-8") for file in files])}


def package_inputs(modules: Iterable[str]) -> Inputs:
    """Return a digest of each third-party package that these modules belong to."""
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    return {f"the package {name}": _package_digest(name) for name in packages - {"longstride"}}


def _package_digest(package: str) -> str:
    """Hash a package's version, and the hashes of its files that the installer recorded."""
    parts = []
    by_name = list(importlib.metadata.distributions(name=package))
    for each in by_name or map(
        importlib.metadata.distribution, _distributions_by_package().get(package, ())
    ):
        lines = (each.read_text("RECORD") or "").splitlines()
        files = [line for line in lines if line.startswith(package) and ".dist-info/" not in line]
        parts += [each.version, *sorted(line for line in files if ".pyc," not in line)]
    return digest(parts)


@functools.cache
def _distributions_by_package() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


# Code and values

# Running the user's code in this process may change one of its variables, such as a counter. This
# maps the variable's name and its digest after such a run to the digest that it had before.
_before_our_runs: dict[tuple[str, str], str] = {}


class UserCode:
    """Digests of some of the user's classes and functions, and of all that they call and refer to.

    The digests are taken when the code is given, and show later whether it has changed.
    """

    def __init__(self, *roots: Any) -> None:
        self._roots: list[Any] = []
        # Digests are compared by name, so swapping in differently named code would go unnoticed
        # without this entry.
        self._digests: Inputs = {"the code": digest([plugins.name_of(each) for each in roots])}
        self.add(*roots)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, ()  # Workers don't need it, and may be unable to unpickle its roots.

    def add(self, *roots: Any) -> None:
        """Include more classes, functions or values. Digests that were already taken are kept."""
        self._roots += [each for each in roots if not any(each is old for old in self._roots)]
        for name, current in _Walk(self._roots).digests().items():
            self._digests.setdefault(name, _before_our_runs.get((name, current), current))

    def inputs(self, subject: str) -> Inputs:
        """Return the digests as a trial's inputs, with `subject` added to the variables' names."""
        shared = (_FILE, "the package ")
        return {
            name if name.startswith(shared) else f"{name} (in {subject})": each
            for name, each in self._digests.items()
        }

    def forget_side_effects(self) -> None:
        """Record that changes which the code made to its own variables don't make trials stale.

        Call this after running the code, which may for example have incremented a global counter.
        """
        for name, current in _Walk(self._roots).digests().items():
            if self._digests.get(name, current) != current and not name.startswith(_FILE):
                _before_our_runs[name, current] = self._digests[name]


_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic, PurePath, range)
# Only the type of these counts, since they hold no data, or a state that differs in each process.
_STATEFUL = (random.Random, np.random.Generator, np.random.RandomState, io.IOBase, type(os.environ))
_STATEFUL += (type(threading.Lock()), type(threading.RLock()), itertools.count)  # type: ignore[assignment]


class _Walk:
    """A traversal of all the code and values that some root objects refer to, to digest each.

    Only the parts of the main script that the roots reach are digested, because the script also
    holds the call to Longstride, whose edits must not make trials stale. Any other module of the
    user's that is reached is also digested as a whole file.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._described: dict[str, list[Any]] = defaultdict(list)
        self._modules: set[str] = set()
        self._definitions: set[Any] = set()
        self._waiting: deque[Any] = deque()
        self._names: set[str] = set()  # the names and strings that occur in the code
        self._flags: dict[str, Any] = {}  # the values of any argparse.Namespace that is reached
        self._seen: dict[int, tuple[int, Any]] = {}  # objects by id, so that cycles end
        for root in roots:
            self._variable(getattr(root, "id", None) or plugins.name_of(root), root)
        self._follow()
        # A script's flags also hold the study's budget, so only those that the code names count.
        takes_all = self._names & {"vars", "getattr", "__dict__"}
        for name in sorted(self._flags.keys() if takes_all else self._flags.keys() & self._names):
            self._variable(f"the flag {name}", self._flags[name])
        self._follow()

    def _follow(self) -> None:
        """Visit the queued classes and functions, and any that they queue in turn."""
        while self._waiting:
            definition = self._waiting.popleft()
            if definition in self._definitions:
                continue
            self._definitions.add(definition)
            if isinstance(definition, type):
                self._class(definition)
            else:
                self._function(definition)

    def digests(self) -> Inputs:
        """Return the digests of the variables, the user's module files and the packages reached."""
        users = {name for name in self._modules if _is_own(name)}
        modules = [sys.modules.get(name) for name in users - {"__main__"}]
        files = [Path(str(each.__file__)).absolute() for each in modules if each and is_users(each)]
        variables = {name: digest(sorted(set(each))) for name, each in self._described.items()}
        return variables | dict(map(_file_input, files)) | package_inputs(self._modules - users)

    def _variable(self, name: str, value: Any) -> None:
        """Record a value's digest under `name`. An unreadable value gets a random digest."""
        self._seen = {}
        try:
            self._described[name].append(digest(self._describe(value)))
        except Exception:  # The value can't be pickled, or is nested too deeply.
            self._described[f"{name}, which can't be read,"].append(uuid.uuid4().hex)

    def _class(self, kind: type) -> None:
        """Record a class's module and, if the class is the user's, its bases and members."""
        self._modules.add(kind.__module__)
        if _is_own(kind.__module__):
            members = {name: each for name, each in vars(kind).items() if _is_declared(name, each)}
            fields = repr(vars(kind).get("__pydantic_fields__"))  # These hold a model's defaults.
            self._variable(kind.__qualname__, [kind.__bases__, sorted(members), fields])
            for name, member in members.items():
                self._variable(f"{kind.__qualname__}.{name}", member)

    def _function(self, function: FunctionType) -> None:
        """Record a function's bytecode and defaults, and the variables that it refers to."""
        code, name = function.__code__, function.__qualname__
        self._modules.add(module_name := function.__globals__.get("__name__", ""))
        variables = _cells(function)
        if not _is_own(module_name):
            # A library's decorator or schedule may hold values that the user gave it.
            given = (FunctionType, *_SCALARS)
            self._variable(name, [each for each in variables.values() if isinstance(each, given)])
            return
        self._variable(name, [_instructions(code), function.__defaults__, function.__kwdefaults__])
        operations = [each for inner in _nested(code) for each in dis.get_instructions(inner)]
        names = {each.argval for each in operations if isinstance(each.argval, str)}
        package = function.__globals__.get("__package__")
        for each in operations:
            if each.opname in _GLOBAL_LOADS and each.argval in function.__globals__:
                variables[each.argval] = function.__globals__[each.argval]
            elif each.opname == "IMPORT_NAME":
                module = sys.modules.get(each.argval) or sys.modules.get(f"{package}.{each.argval}")
                variables |= {each.argval: module} if module else {}
        if names & {"environ", "getenv"}:
            keys = names | {each for each in variables.values() if isinstance(each, str)}
            self._variable(f"os.environ in {name}", [os.environ.get(key) for key in sorted(keys)])
        self._names |= names
        self._variables(variables, names, set())

    def _variables(self, variables: Mapping[str, Any], names: set[str], done: set[str]) -> None:
        """Record each variable and, for a module of the user's, its attributes listed in `names`.

        `done` has the modules that are already being visited.
        """
        for name, value in variables.items():
            self._variable(name, value)
            if isinstance(value, ModuleType) and is_users(value) and value.__name__ not in done:
                used = {f"{name}.{key}": vars(value)[key] for key in names & vars(value).keys()}
                self._variables(used, names, done | {value.__name__})

    def _describe(self, value: Any) -> Any:
        """Return plain data that changes whenever the value does.

        A class or function in the value appears by its name, and is queued to be visited.
        """
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, _STATEFUL):
            return type(value).__name__
        if isinstance(value, ModuleType):
            self._modules.add(value.__name__)
            return value.__name__
        if isinstance(value, type | FunctionType):
            self._waiting.append(value)
            cells = _cells(value).values() if isinstance(value, FunctionType) else ()
            return [
                value.__qualname__,
                *(repr(each) for each in cells if isinstance(each, _SCALARS)),
            ]
        if isinstance(value, argparse.Namespace):
            self._flags |= vars(value)
            return "flags"
        if type(value) is not tuple:
            if id(value) in self._seen:
                return self._seen[id(value)][0]
            self._seen[id(value)] = len(self._seen), value
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(each)) for each in value)
        return [self._describe(part) for part in _parts(value)]


def _parts(value: Any) -> Iterable[Any]:
    """Return the components that make up a value's state, mostly as pickle would find them."""
    kind = type(value)
    if kind in (list, tuple):
        return value
    if kind in (dict, MappingProxyType):
        return value.items()
    if isinstance(value, Space):
        return kind, {name: each for name, each in vars(value).items() if name != "_np_random"}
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
        names = getattr(getattr(value.__wrapped__, "__code__", None), "co_names", ())
        if hasattr(value, "cache_clear") and re.search("open|load|read", " ".join(names)):
            value.cache_clear()  # Otherwise a trial would use a file that it is not seen to read.
        return [value.__wrapped__]
    reduce = copyreg.dispatch_table.get(kind)
    parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts]
    return [kind, *parts[:3], *(list(items or ()) for items in parts[3:5])]


def _is_own(name: str) -> bool:
    """Tell whether the named module is the user's: the script, their file, or not imported."""
    return name == "__main__" or name not in sys.modules or is_users(sys.modules[name])


def _is_declared(name: str, member: Any) -> bool:
    """Tell whether a class member was written by its author, and not added by Python.

    Python adds some members only as the program runs, so they would look like changes.
    """
    if name.startswith("__annotate"):
        return False
    return type(member) is FunctionType or not name.startswith(("__", "_abc_"))


def _cells(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function's closure holds, by name."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            cells[name] = cell.cell_contents
    return cells


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> list[Any]:
    """Return a code object's bytecode, names and constants, which ignore comments and layout."""
    return [
        (each.co_code, each.co_names, [c for c in each.co_consts if not isinstance(c, CodeType)])
        for each in _nested(code)
    ]
