"""Store values that TOML and JSON lack, such as tuples, in a study's files without change.

The arguments of an environment, a wrapper or the user's own trainer can be anything. A study file
holds such a value as `{ __python__ = "(1, 2)" }`, which is parsed and never run. A command line
can't hold it, so the next command that a result suggests is then a call in Python.
"""

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from longstride import plugins
from longstride.errors import InputError, normalize_name
from longstride.integrations.literals import is_same, survives_json
from longstride.learners import LEARNERS
from longstride.studies.settings import Study, as_plain

PYTHON = "__python__"
PYTHON_ONLY = "python_only"  # the key of a stored study that lists where it has such values


def stored_study(study: Study) -> dict[str, Any]:
    """Return a study's settings as JSON data, for `study.json`.

    If JSON can't hold some values exactly, their [field, key] places are listed under
    `PYTHON_ONLY`.
    """
    places = [
        [field, key]
        for field, value in exact_fields(study).items()
        for key, each in (value.items() if isinstance(value, dict) else [(None, value)])
        if _has_python(each)
    ]
    return study.plain() | ({PYTHON_ONLY: places} if places else {})


def exact_fields(study: Study) -> dict[str, Any]:
    """Return the study's non-empty fields that can hold arbitrary values, encoded by `for_toml`."""
    given = dict(study)
    learners = given.get("learner") or ()
    learners = learners if isinstance(learners, tuple) else [learners]
    ours = {"auto", *map(normalize_name, LEARNERS)}
    # Our learners check their settings, and so take a list for a tuple and a name for code.
    is_checked = all(normalize_name(plugins.name_of(each)) in ours for each in learners)

    def variant(table: Mapping[str, Any]) -> dict[str, Any]:
        if "settings" not in table:
            return as_plain(table)
        return as_plain(table) | {"settings": for_toml(table["settings"], is_checked)}

    fields = {
        "settings": {
            key: for_toml(value, is_checked and not key.lower().startswith("strategy"))
            for key, value in study.settings.items()
        },
        "env_args": for_toml(given.get("env_args", {})),
        "wrappers": [
            for_toml(each) if isinstance(each, Mapping) else as_plain(each)
            for each in given.get("wrappers", ())
        ],
        "variant": variant(given.get("variant") or {}),
        "variants": [variant(each) for each in given.get("variants", ())],
    }
    return {name: value for name, value in fields.items() if value}


def for_toml(value: Any, is_checked: bool = False) -> Any:
    """Convert a value to TOML's types, with a `__python__` table for each part that TOML lacks.

    Such a table holds a Python literal, or a placeholder such as `<ndarray>` that can't be read
    back. `is_checked` says that a settings class will validate the value, so a tuple can be written
    as a list, and a class or function as its name.
    """
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: for_toml(each, is_checked) for key, each in value.items()}
    if type(value) is list or (is_checked and isinstance(value, tuple)):
        return [for_toml(each, is_checked) for each in value]
    is_number = isinstance(value, np.number | np.bool_)
    if is_number or (is_checked and (callable(value) or isinstance(value, str))):
        return as_plain(value)
    if value is not None and survives_json(value):
        return value
    with contextlib.suppress(ValueError, SyntaxError):
        if is_same(ast.literal_eval(text := _literal(value)), value):
            return {PYTHON: text}
    return {PYTHON: f"<{plugins.name_of(value) if callable(value) else type(value).__name__}>"}


def from_toml(value: Any, key: str = "") -> Any:
    """Undo `for_toml` by parsing a value's `__python__` tables. `key` names the value in errors."""
    if isinstance(value, list):
        return [from_toml(each, key) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {PYTHON}:
        return {name: from_toml(each, name) for name, each in value.items()}
    try:
        return ast.literal_eval(value[PYTHON])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"{key} was {value[PYTHON]}, which a study file can't hold. Repeat the study with "
            "its call in Python."
        ) from None


def _literal(value: Any) -> str:
    """Return a value as source for `ast.literal_eval`, with infinity written as 1e999."""
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "1e999")
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


def _has_python(value: Any) -> bool:
    """Tell whether a value from `for_toml` has a `__python__` table at any depth."""
    if isinstance(value, dict):
        return PYTHON in value or any(map(_has_python, value.values()))
    return isinstance(value, list) and any(map(_has_python, value))
