"""Digests of users' code, so that trials from before an edit are never taken for current ones.

They are part of trials' keys, so unchanged code must keep them. What they miss is for `evidence/`.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Space

from longstride.evidence.bytecode import globals_read, instructions
from longstride.evidence.edits import outdated
from longstride.evidence.modules import imported_by, is_users

CAPTURED = "the values that it captures"
_AS_IMPORTED = ", as it was imported"
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, Path, range, Space)
_left_out: set[str] = set()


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
    return digest(instructions(code) if code else type(function).__qualname__)


def edited_files(digests: Mapping[str, str]) -> list[str]:
    """Those in a fingerprint whose old code this process still holds."""
    return [name.removesuffix(_AS_IMPORTED) for name in digests if name.endswith(_AS_IMPORTED)]


@contextlib.contextmanager
def leaving_out_new_modules() -> Iterator[None]:
    """Around an environment's steps. A module that only `step` imports is not yet loaded for the
    first fingerprint, and later ones in this process must be the same."""
    before = set(sys.modules)
    try:
        yield
    finally:
        _left_out.update(sys.modules.keys() - before)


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
            self._note_edits(module, code)
        parts: list[Any]
        if isinstance(code, type):
            members = {k: v for k, v in vars(code).items() if callable(v) or k[:2] != "__"}
            parts = [self.describe([code.__bases__, members if in_script else {}])]
        else:
            captured = [cell.cell_contents for cell in code.__closure__ or ()]
            parts = [self.describe([captured, code.__defaults__ or (), code.__kwdefaults__ or {}])]
            if in_script or "<" in code.__qualname__:  # a lambda's name doesn't say which it is
                parts.append(instructions(code.__code__))
            if in_script:
                names = sorted(globals_read(code.__code__) & set(code.__globals__))
                parts.append(self.describe({name: code.__globals__[name] for name in names}))
        if in_script and "." not in code.__qualname__:
            self.digests[code.__qualname__] = digest(parts)
        return parts

    def _module(self, module: ModuleType) -> str:
        name = module.__name__
        if name != "__main__" and f"{name}.py" not in self.digests and is_users(module):
            content = Path(inspect.getfile(module)).read_bytes()
            self.digests[f"{name}.py"] = digest(content)
            self._note_edits(module)
            if inspect.getfile(module).endswith(".py"):
                self._imports(content, module.__package__)
        return name

    def _imports(self, source: bytes, package: str | None) -> None:
        try:
            tree = ast.parse(source)
        except SyntaxError:  # it was edited after its import
            return
        late = _left_out.difference(imported_by(tree.body, package))
        for imported in imported_by(ast.walk(tree), package):
            if imported in sys.modules and imported not in late:
                self._module(sys.modules[imported])

    def _note_edits(self, module: ModuleType, held: Any = None) -> None:
        """Old code's results must not be stored under the digest of the new code's file alone."""
        if old := outdated(module, held):
            name = f"{module.__name__}.py{_AS_IMPORTED}"
            self.digests[name] = digest([self.digests.get(name), old])
