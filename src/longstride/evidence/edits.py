"""Code that a long-lived process still holds, although its file has been edited since."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import psutil

from longstride.evidence.bytecode import instructions, nested

_CLOCK_SLACK = 2  # seconds
_LITERALS = (bool, int, float, str, bytes, tuple)  # which the module's own code can't change


def outdated(module: ModuleType, held: Any = None) -> list[Any]:
    """What the module, or a class or function `held` from it, has that its file no longer has."""
    path = Path(inspect.getfile(module))
    if path.suffix != ".py" or path.stat().st_ctime < psutil.Process().create_time() - _CLOCK_SLACK:
        return []
    try:
        tree, compiled = _parsed(path.read_bytes())
    except SyntaxError:
        return ["the file can't be parsed"]
    values = vars(module).values() if held is None else [held]
    codes = [each.__code__ for value in values for each in _functions(value, module.__name__)]
    loaded = [instructions(code) for code in codes if code.co_filename == str(path)]
    old = [each for each in loaded if repr(each) not in compiled]
    return old if held is not None else [*old, *_missing(tree, module), *_constants(tree, module)]


@functools.lru_cache(maxsize=64)
def _parsed(source: bytes) -> tuple[ast.Module, set[str]]:
    code = compile(source, "", "exec", dont_inherit=True)
    return ast.parse(source), {repr(instructions(each)) for each in nested(code)}


def _functions(value: Any, home: str) -> Iterator[FunctionType]:
    is_class = isinstance(value, type) and value.__module__ == home
    for member in vars(value).values() if is_class else [value]:
        if isinstance(member, property):
            member = member.fget
        if isinstance(member, FunctionType | staticmethod | classmethod):
            inner = inspect.unwrap(member)  # type: ignore[arg-type]
            if isinstance(inner, FunctionType):
                yield inner


def _missing(node: ast.Module | ast.ClassDef, owner: Any) -> Iterator[str]:
    """The functions and classes that were added to the file."""
    for each in node.body:
        if isinstance(each, ast.FunctionDef | ast.ClassDef) and each.name[:2] != "__":
            if each.name not in vars(owner):
                yield each.name
            elif isinstance(each, ast.ClassDef) and isinstance(vars(owner)[each.name], type):
                yield from _missing(each, vars(owner)[each.name])


def _constants(tree: ast.Module, module: ModuleType) -> Iterator[str]:
    """Those that are assigned once, and have another value in the file."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = [name.id for name in names if isinstance(name.ctx, ast.Store)]
    for node in tree.body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(name)], value=value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            ) if assigned.count(name) == 1:
                with contextlib.suppress(ValueError, TypeError):  # it is no literal
                    written, loaded = ast.literal_eval(value), vars(module).get(name)
                    if isinstance(written, _LITERALS) and written != loaded:
                        yield f"{name} = {loaded!r}"
