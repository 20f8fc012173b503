"""A variant is how an agent differs from the plain one: in flags, files, arguments and results."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from longstride.errors import InputError
from longstride.inputs import Model, check, check_format, parse_count, read_json
from longstride.macros import file as macro_file
from longstride.macros.parsing import MAX_LENGTH, inline_file

FORMAT = 1
FILE_NAME = "variant.json"

Repeat = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=MAX_LENGTH)]


class Variant(Model):
    name: Annotated[str, Field(min_length=1)] | None = None
    macro: Any = None  # as `--macro` takes it
    repeat: Repeat = 1  # the primitive steps that each action lasts
    explore: Any = None  # as `--explore` takes it
    settings: dict[str, Any] = Field(default_factory=dict)  # over those of the study

    def to_json(self) -> dict[str, Any]:
        """Only what differs from the plain agent."""
        stated = dict(self)
        if self.repeat == 1:
            del stated["repeat"]
        if not self.settings:
            del stated["settings"]
        return {key: value for key, value in stated.items() if value is not None}


def as_variant(value: Any) -> Variant:
    """A variant from its table, which may be JSON, its file, or the run folder that found it."""
    if isinstance(value, Variant):
        return value
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            return as_variant(json.loads(value))
        except json.JSONDecodeError as error:
            raise InputError(f"{value} is not valid JSON: {error.msg}.") from None
    if isinstance(value, str | os.PathLike):
        return _read_variant(variant_path(Path(value).expanduser()))
    if isinstance(value, list) and len(value) == 1:  # as a study file's [[variant]] gives it
        return as_variant(value[0])
    if not isinstance(value, Mapping):
        raise InputError(
            f'{value!r} is not a variant. Give a table such as {{"repeat": 4}}, a variant file '
            "or a run folder."
        )
    return check(Variant, {k: v for k, v in value.items() if v is not None}, "variant key")


GivenVariant = Annotated[Variant, BeforeValidator(as_variant)]


def variant_json(variant: Variant, origin: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **variant.to_json(), "origin": origin}, indent=2) + "\n"


def variant_path(path: Path) -> Path:
    """The file itself, or the one that a run folder hands over."""
    if not path.is_dir():
        return path
    files = [path / name for name in (FILE_NAME, macro_file.FILE_NAME)]
    if not (found := [file for file in files if file.is_file()]):
        raise InputError(f"{path} has neither a {FILE_NAME} nor a {macro_file.FILE_NAME}.")
    return found[0]


def _read_variant(path: Path) -> Variant:
    content = read_json(path, "variant file")
    if not isinstance(content, dict) or "macros" in content:
        return Variant(macro=inline_file(str(path.absolute())))
    check_format(content.pop("format", FORMAT), FORMAT, path)
    content.pop("origin", None)
    try:
        return as_variant(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
