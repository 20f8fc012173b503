"""Read and write `macro.json`, which lists macros by action name and says where they came from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longstride.envs.preprocessing import Preprocessing
from longstride.errors import InputError
from longstride.inputs import check_format, read_json

FORMAT = 1
FILE_NAME = "macro.json"


class Provenance(NamedTuple):
    """The record of where a file's macros were found, and how that environment was preprocessed."""

    origins: list[Mapping[str, Any]]  # facts about each macro's search, such as `env` and `verdict`
    preprocessing: Preprocessing
    is_by_index: bool  # whether the file gives actions by index, since they had no names


def macros_json(
    macros: Iterable[Sequence[str | int]],
    origin: Mapping[str, Any],
    *,
    preprocessing: Preprocessing | None = None,
) -> str:
    """Return the text of a macro file. `origin` describes the search that found the macros."""
    entries = [{"actions": list(macro), "origin": origin} for macro in macros]
    content: dict[str, Any] = {"format": FORMAT, "macros": entries}
    if preprocessing:
        content["preparation"] = preprocessing.to_json()
    return json.dumps(content, indent=2) + "\n"


def read_provenance(path: Path) -> Provenance:
    """Read where the macros of a macro file, or of a run folder's macro file, were found."""
    content = read_json(path / FILE_NAME if path.is_dir() else path, "macro file")
    if not isinstance(content, dict):
        content = {"macros": content}
    check_format(content.get("format", FORMAT), FORMAT, path)
    entries = content["macros"] if isinstance(content.get("macros"), list) else []
    origins = [each.get("origin") for each in entries if isinstance(each, dict)]
    preprocessing = Preprocessing.from_json(content.get("preparation"))
    actions = [each.get("actions") for each in entries if isinstance(each, dict)]
    is_by_index = not any(character.isalpha() for character in str(actions))
    return Provenance(
        [each for each in origins if isinstance(each, dict)], preprocessing, is_by_index
    )


def read_macros(path: Path) -> list[str | list[Any]]:
    """Return the macros in a macro file, or in a run folder's macro file.

    Each macro is as the file has it: either a list of actions, or text such as `LEFT,FIRE`.
    """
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
