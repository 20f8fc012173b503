"""Digests of users' code, so that trials from before an edit are never taken for current ones."""

import ast
import dis
import functools
import hashlib
import importlib.util
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

CAPTURED = "the values that it captures"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, Path, range, Space)


def digest(value: Any) -> str:
    """A short hash of bytes or plain data."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=repr).encode()
    return hashlib.sha256(value).hexdigest()[:20]


def fingerprint(*roots: Any) -> dict[str, str]:
    """Digests, by name, of the users' code that the given classes and functions rest on.

    A module of the user's counts by its file, along with their modules that it imports. A script
    or notebook also holds the call to Longstride, whose edits must not count, so its classes and
    functions count one by one, with the values that they refer to.
    """
    walk = _Walk()
    described = [walk.describe(root) for root in roots]
    return dict(sorted(walk.digests.items())) | {CAPTURED: digest(described)}


def code_digest(function: Any) -> str:
    """A digest of a function's own instructions, and of what a `partial` gives it."""
    if isinstance(function, functools.partial):
        given = _Walk().describe([function.args, function.keywords])
        return digest([code_digest(function.func), given])
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return digest(_instructions(code) if code else type(function).__qualname__)


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and not Python's, ours or an installed library's."""
    file = getattr(module, "__file__", None)
    if module is None or file is None or module.__name__.partition(".")[0] == "longstride":
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return path.is_file() and not installed and not path.is_relative_to(_STANDARD_LIBRARY)


class _Walk:
    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any) -> Any:
        """Plain data that changes when `value` does."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            return self.describe(value.tolist() if value.dtype == object else value.tobytes())
        if isinstance(value, dict):
            return [self.describe(item) for item in value.items()]
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, (*_PLAIN, tuple)))
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        home = type(value).__module__
        has_state = home in ("__main__", "argparse", "types") or is_users(sys.modules.get(home))
        return self.describe([type(value), getattr(value, "__dict__", {}) if has_state else {}])

    def _definition(self, code: type | FunctionType) -> Any:
        module = sys.modules.get(code.__module__)
        in_script = code.__module__ == "__main__" or module is None
        if not in_script:
            if module is None or not is_users(module):
                return code.__qualname__
            self._module(module)
        parts: list[Any]
        if isinstance(code, type):
            members = {k: v for k, v in vars(code).items() if callable(v) or k[:2] != "__"}
            parts = [self.describe([code.__bases__, members if in_script else {}])]
        else:
            captured = [cell.cell_contents for cell in code.__closure__ or ()]
            parts = [self.describe([captured, code.__defaults__ or (), code.__kwdefaults__ or {}])]
            if in_script or "<" in code.__qualname__:  # a lambda's name doesn't say which it is
                parts.append(_instructions(code.__code__))
            if in_script:
                names = sorted(set(_globals_read(code.__code__)) & set(code.__globals__))
                parts.append(self.describe({name: code.__globals__[name] for name in names}))
        if in_script and "." not in code.__qualname__:
            self.digests[code.__qualname__] = digest(parts)
        return parts

    def _module(self, module: ModuleType) -> str:
        name = module.__name__
        if name != "__main__" and f"{name}.py" not in self.digests and is_users(module):
            content = Path(inspect.getfile(module)).read_bytes()
            self.digests[f"{name}.py"] = digest(content)
            if inspect.getfile(module).endswith(".py"):
                for imported in _imports(content, module.__package__):
                    if imported in sys.modules:
                        self._module(sys.modules[imported])
        return name


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _instructions(code: CodeType) -> list[Any]:
    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _instructions(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    return [code.co_code.hex(), code.co_names, [constant(value) for value in code.co_consts]]


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
