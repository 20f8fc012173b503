"""Write a study's settings as the command line that runs it, to suggest as a next command."""

import contextlib
import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from longstride import plugins
from longstride.errors import InputError
from longstride.inputs import parse_pairs
from longstride.integrations.literals import SourceWriter, is_same
from longstride.studies.python_values import PYTHON_ONLY
from longstride.studies.routing import setting_paths
from longstride.studies.settings import COMMANDS, PAIRS, Flag, as_plain, flags_of

_FUNCTIONS = {"search": "find_macro"}


def command_line(kind: str, study: Mapping[str, Any], **changes: Any) -> str:
    """Return the `longstride KIND ...` command that runs `study`, with `changes` to its settings.

    Settings at their defaults, and those that this kind of study lacks, are left out. If some value
    can't be typed on a command line, the result is a Python call that shows only the changes, such
    as `longstride.tune(..., steps=300000)`.
    """
    python_only = study.get(PYTHON_ONLY, [])
    if kind in COMMANDS and not python_only:
        fields, flags = COMMANDS[kind].model_fields, flags_of(COMMANDS[kind])
        stated = {
            name: value
            for name, value in {**study, **changes}.items()
            if name in fields and value not in (None, [], {})
            # A stored study has lists where the defaults are tuples.
            if fields[name].default not in (value, tuple(value) if isinstance(value, list) else ())
        }
        if stated.keys() <= flags.keys():
            order = sorted(
                (n for n in flags if n in stated), key=lambda n: not flags[n].is_argument
            )
            words = [word for name in order for word in _words(name, flags[name], stated[name])]
            if None not in words:
                return " ".join(map(quoted, ["longstride", kind, *filter(None, words)]))
    arguments = "".join(f", {name}={_source(name, changes[name], python_only)}" for name in changes)
    return f"longstride.{_FUNCTIONS.get(kind, kind)}(...{arguments})"


def _source(field: str, value: Any, python_only: list[list[str | None]]) -> str:
    """Return a field's value as Python source, with `...` for each part that couldn't be stored.

    `python_only` lists the [field, key] places of those parts.
    """
    value = as_plain(value)
    if not isinstance(value, dict):
        is_lost = [field, None] in python_only or (isinstance(value, str) and not _text(value))
        return "..." if is_lost else SourceWriter().of(value)
    lost = {str(key).lower() for place, key in python_only if place == field}
    items = (
        f"{key!r}: {'...' if key.lower() in lost else _source('', each, [])}"
        for key, each in value.items()
    )
    return "{" + ", ".join(items) + "}"


def quoted(word: str) -> str:
    """Quote a word for this platform's shell, which on Windows means double quotes."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # Backslashes are doubled before a quote, which includes the closing one.
    escaped = re.sub(r'(\\*)("|$)', lambda m: 2 * m[1] + (m[2] and '\\"'), word)
    return f'"{escaped}"'


def _words(name: str, flag: Flag, value: Any) -> Iterator[str | None]:
    """Yield the command-line words of one field, with None for a value that can't be typed."""
    if isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
        return
    if flag.metavar == PAIRS:
        pairs = setting_paths(value) if name == "settings" else (([k], v) for k, v in value.items())
        texts = [_pair(".".join(path), each) for path, each in pairs]
    else:
        is_many = flag.is_repeatable and isinstance(value, list)
        is_variant = flag.metavar == "FILE|DIR"
        texts = [json.dumps(v) if is_variant else _text(v) for v in (value if is_many else [value])]
        if flag.metavar == "MACRO" and is_many and len(value) > 1:
            # Bare words may be the actions of one macro, which repeated flags would split up.
            texts = [text if text and set(text) & set(",*:.") else None for text in texts]
    for text in texts:
        if not flag.is_argument:
            yield f"--{flag.name or name.replace('_', '-')}"
        yield text


def _text(value: Any) -> str | None:
    """Return a string or number as text, or None for a value that a command line can't give."""
    if isinstance(value, str):
        return value if plugins.is_importable(value) else None
    return str(value) if isinstance(value, int | float) else None


def _pair(key: str, value: Any) -> str | None:
    """Return a KEY=VALUE text that parses back to exactly this value, or None if there is none."""
    if _text(str(value)) is None:
        return None
    value = as_plain(value)
    bare = [value] if isinstance(value, str) and value.isidentifier() else []
    for text in [*bare, _toml(value)]:
        with contextlib.suppress(InputError):
            if is_same(parse_pairs([f"{key}={text}"]), {key: value}):
                return f"{key}={text}"
    return None


def _toml(value: Any) -> str:
    """Write a value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
