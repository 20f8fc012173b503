"""Turn Python values into source code that recreates them, for generated scripts and commands."""

import json
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from longstride import plugins


class UnwritableError(Exception):
    """The error for a value that can't be written as source code."""


class SourceWriter:
    """A writer that turns values into Python expressions, and collects the imports that they need.

    >>> SourceWriter().of({"goal": (1, 2), "capacity": math.inf})
    "{'goal': (1, 2), 'capacity': float('inf')}"
    """

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._modules: dict[str, str] = {}  # the module of each imported name

    def of(self, value: Any) -> str:
        """Return a Python expression that evaluates to `value`, or raise UnwritableError.

        It can write plain data, paths, NumPy's numbers and numeric arrays, and functions and
        classes that can be imported.
        """
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind is dict:
            pairs = (f"{self.of(key)}: {self.of(each)}" for key, each in value.items())
            return "{" + ", ".join(pairs) + "}"
        if kind in (list, tuple):
            items = ", ".join(map(self.of, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, PurePath):
            return f"{self._imported('pathlib', 'Path')}({str(value)!r})"
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
            self.imports.add("import numpy as np")
            if kind is np.ndarray:
                return f"np.array({self.of(value.tolist())}, {value.dtype.name!r})"
            return f"np.{kind.__name__}({self.of(value.item())})"
        if not callable(value):
            raise UnwritableError(f"{value!r} is a {kind.__name__}, which can't be written down.")
        module, _, name = checked_name(plugins.name_of(value)).partition(":")
        return self._imported("torch.nn" if module.startswith("torch.nn.m") else module, name)

    def keywords(self, table: Mapping[str, Any]) -> str:
        """Return `, **{...}` to append these keyword arguments to a call, or "" if there are none.

        A key may come from a file, so it is written as a quoted string and never as code.
        """
        return f", **{self.of(dict(table))}" if table else ""

    def import_lines(self) -> str:
        """Return the collected import statements, sorted, with the `from` imports last."""
        return "\n".join(sorted(self.imports, key=lambda line: (line[0] == "f", line)))

    def _imported(self, module: str, name: str) -> str:
        """Record an import of `name` from `module`, and return the name. Refuse a name clash."""
        top_name = name.partition(".")[0]
        if self._modules.setdefault(top_name, module) != module:
            raise UnwritableError(f"{module} and {self._modules[top_name]} each have a {top_name}.")
        self.imports.add(f"from {module} import {top_name}")
        return name


def checked_name(name: str) -> str:
    """Return a `module:Name` unchanged, or raise UnwritableError if a script can't import it."""
    if not plugins.is_importable(name):
        raise UnwritableError(plugins.why_not_importable(name))
    return name


def is_same(one: Any, other: Any) -> bool:
    """Tell whether two values are equal and of the same types, so that 1 is not 1.0 or True."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, float) and isinstance(other, float):  # NumPy's float64 is one too.
        return one == other or (math.isnan(one) and math.isnan(other))
    if type(one) is not type(other):
        return False
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other)


def survives_json(value: Any) -> bool:
    """Tell whether a value comes back from JSON equal and with the same types. A tuple doesn't."""
    try:
        return is_same(json.loads(json.dumps(value)), value)
    except (TypeError, ValueError):
        return False
