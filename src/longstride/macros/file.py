"""`macro.json`: a list of macros by action name, with where they came from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from longstride.errors import InputError
from longstride.inputs import check_format, read_json

FORMAT = 1
FILE_NAME = "macro.json"


def macros_json(macros: Iterable[Sequence[str | int]], origin: Mapping[str, Any]) -> str:
    entries = [{"actions": list(macro), "origin": origin} for macro in macros]
    return json.dumps({"format": FORMAT, "macros": entries}, indent=2) + "\n"


def read_macros(path: Path) -> list[str | list[Any]]:
    """The actions of each macro in a macro file, or in the one that a run folder holds."""
    if path.is_dir():
        path = path / FILE_NAME
    content = read_json(path, "macro file")
    if isinstance(content, dict):
        check_format(content.get("format", FORMAT), FORMAT, path)
        content = content.get("macros")
    if isinstance(content, list) and content:
        macros = [each.get("actions") if isinstance(each, dict) else each for each in content]
        is_bare_macro = all(isinstance(each, str | int) for each in content)
        if is_bare_macro and not any({",", ";"} & set(str(each)) for each in content):
            return [content]
        if all(isinstance(macro, str | list) and macro for macro in macros):
            return macros  # type: ignore[return-value]
    raise InputError(
        f'{path} holds no macros. It should read like {{"format": {FORMAT}, '
        '"macros": [{"actions": ["LEFT", "FIRE"]}]}.'
    )
