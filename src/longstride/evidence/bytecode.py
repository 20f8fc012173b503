"""What a function's instructions do, whatever the lines and comments around them."""

import dis
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_GLOBAL", "STORE_DEREF")
_ADDING = ("append", "extend", "add", "write")


def instructions(code: CodeType) -> list[Any]:
    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return instructions(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    return [code.co_code.hex(), code.co_names, [constant(value) for value in code.co_consts]]


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of every function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def globals_read(code: CodeType) -> set[str]:
    return {op.argval for op in _operations(code) if op.opname == "LOAD_GLOBAL"}


def names_written(code: CodeType) -> set[str]:
    """The outer variables that it assigns or adds to, such as a counter or a log."""
    pairs = list(itertools.pairwise(_operations(code)))
    stored = {op.argval for op, _ in pairs if op.opname in _STORES}
    return stored | {op.argval for op, on in pairs if op.opname in _LOADS and on.argval in _ADDING}


def names_imported(code: CodeType) -> Iterator[str]:
    """As `import a.b` and `from a import b` may both name a module."""
    module = ""
    for op in _operations(code):
        if op.opname == "IMPORT_NAME":
            yield (module := op.argval)
        elif op.opname == "IMPORT_FROM":
            yield f"{module}.{op.argval}"


def _operations(code: CodeType) -> Iterator[dis.Instruction]:
    return itertools.chain.from_iterable(map(dis.get_instructions, nested(code)))
