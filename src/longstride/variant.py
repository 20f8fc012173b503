"""Read and write variants. A variant is how an agent differs from the plain, unchanged learner.

It may add macros (fixed sequences of actions), repeat every action, let the agent pick how long
actions last, use an explorer, or change settings. The first three are called strides.

Users write a variant as a table, which is a dictionary such as {"repeat": 4}, in flags, files or
Python. Names of actions mean nothing without an environment, so a study keeps the table as it was
written until the environment is known. Then `parse_variant` turns the table into a `Variant`, which
is the only form that trainers get.
"""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from longstride.errors import InputError
from longstride.exploration.settings import NamedExplorer, parse_explorer
from longstride.inputs import Model, check, check_format, parse_count, read_json
from longstride.macros import file as macro_file
from longstride.macros.durations import holds_for
from longstride.macros.parsing import (
    MAX_LENGTH,
    Macro,
    format_macros,
    has_holds,
    inline_file,
    name_actions,
    parse_macros,
)

FORMAT = 1
FILE_NAME = "variant.json"
_AS_PLAIN = (("repeat", 1), ("durations", 1))  # entries that change nothing, and so are dropped

Repeat = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=MAX_LENGTH)]
VariantTable = dict[str, Any]  # the entries of a variant file that differ from the defaults


@dataclass(frozen=True)
class Variant:
    """The macros, repeat, durations, explorer and settings by which an agent differs from plain.

    A `Variant` with all its defaults is the plain agent.
    """

    macros: tuple[Macro, ...] = ()
    repeat: int = 1  # the primitive steps that each action lasts
    explorer: NamedExplorer | None = None
    # The learner's settings that override those of the study.
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # Results abbreviate a run of at least this many equal actions, as in LEFT*16. With None, they
    # spell out every step.
    holds_from: int | None = field(default=None, compare=False)
    durations: int = 1  # the longest duration that the agent may pick for an action

    @property
    def has_strides(self) -> bool:
        """Tell whether any of the agent's actions can last longer than one primitive step."""
        return bool(self.macros) or self.repeat > 1 or self.durations > 1

    def macros_and_holds(self, n_actions: int) -> tuple[Macro, ...]:
        """Return the action sequences that the agent can choose, besides the primitive actions.

        The macros come first. With durations, the holds follow: each action repeated for each
        duration above 1.
        """
        holds = holds_for(n_actions, self.durations)
        return (*self.macros, *(each for each in holds if each not in self.macros))

    def macro_text(self, action_names: Sequence[str]) -> str:
        """Return the macros as text, in the form that `--macro` takes."""
        spelled = (name_actions(macro, action_names) for macro in self.macros)
        return format_macros(spelled, self.holds_from)

    def stride_words(self, action_names: Sequence[str]) -> list[str]:
        """Return a phrase for each kind of stride that the variant has, such as ["repeat 4"]."""
        words = [self.macro_text(action_names)] if self.macros else []
        counts = {"repeat": self.repeat, "durations": self.durations}
        return words + [f"{name} {count}" for name, count in counts.items() if count > 1]


PLAIN = Variant()


def parse_variant(
    table: VariantTable,
    action_names: Sequence[str],
    env: str = "",
    explorer_macros: Sequence[Macro] = (),
) -> Variant:
    """Turn a variant's table into a `Variant`, for an environment with these action names.

    `env` is the environment's name. If the table names the explorer `macro` without a macro to
    play, that explorer gets the first of `explorer_macros`, or else the variant's own first macro.
    """
    written, explore = table.get("macro"), table.get("explore")
    macros = parse_macros(written, action_names, env)
    return Variant(
        macros,
        table.get("repeat", 1),
        parse_explorer(explore, action_names, explorer_macros or macros) if explore else None,
        table.get("settings", {}),
        holds_from=2 if has_holds(written, action_names, env) else None,
        durations=table.get("durations", 1),
    )


def variant_table(variant: Variant, action_names: Sequence[str]) -> VariantTable:
    """Turn a `Variant` back into the table that `parse_variant` reads, for a file or a command."""
    return _checked(
        {
            "macro": _macro_entry(variant, action_names) if variant.macros else None,
            "repeat": variant.repeat,
            "durations": variant.durations,
            "explore": variant.explorer and variant.explorer.name,
            "settings": variant.settings,
        }
    )


def _macro_entry(variant: Variant, names: Sequence[str]) -> str | list[list[str]]:
    """Return the variant's macros as the value of a table's key "macro".

    The value is text where that parses back to the same macros. An action's name such as LEFT+FIRE
    can prevent that, and the value is then a list of action names for each macro.
    """
    length = len(variant.macros[0])
    if variant.holds_from and variant.macros == tuple((a,) * length for a in range(len(names))):
        return f"holds:{length}"
    with contextlib.suppress(InputError):
        if parse_macros(text := variant.macro_text(names), names) == variant.macros:
            return text
    return [list(name_actions(macro, names)) for macro in variant.macros]


def as_table(value: Any) -> VariantTable:
    """Return a checked variant table from a dictionary, JSON text, a file or a run folder."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            return as_table(json.loads(value))
        except json.JSONDecodeError as error:
            raise InputError(f"{value} is not valid JSON: {error.msg}.") from None
    if isinstance(value, str | os.PathLike):
        return _read_table(variant_path(Path(value).expanduser()))
    if isinstance(value, list) and len(value) == 1:  # as a study file's [[variant]] gives it
        return as_table(value[0])
    if not isinstance(value, Mapping):
        raise InputError(
            f'{value!r} is not a variant. Give a table such as {{"repeat": 4}}, a variant file '
            "or a run folder."
        )
    return _checked(value)


class _VariantKeys(Model):
    """The keys that a variant's table may have, with their types and defaults."""

    name: Annotated[str, Field(min_length=1)] | None = None
    macro: Any = None  # as `--macro` takes it
    repeat: Repeat = 1
    durations: Repeat = 1
    explore: Any = None  # as `--explore` takes it
    settings: dict[str, Any] = Field(default_factory=dict)


def _checked(table: Mapping[str, Any]) -> VariantTable:
    """Validate a variant's table, and return it without the entries that are defaults."""
    keys = check(_VariantKeys, {k: v for k, v in table.items() if v is not None}, "variant key")
    stated = {key: value for key, value in keys if value is not None}
    stated = {key: value for key, value in stated.items() if (key, value) not in _AS_PLAIN}
    if not keys.settings:
        del stated["settings"]
    return stated


def variant_json(table: VariantTable, origin: Mapping[str, Any]) -> str:
    """Return the text of a variant file. `origin` describes the study that found the variant."""
    return json.dumps({"format": FORMAT, **table, "origin": origin}, indent=2) + "\n"


def variant_path(path: Path) -> Path:
    """Return a run folder's variant file or macro file. Any other path is returned as it is."""
    if not path.is_dir():
        return path
    files = [path / name for name in (FILE_NAME, macro_file.FILE_NAME)]
    if not (existing := [file for file in files if file.is_file()]):
        raise InputError(f"{path} has neither a {FILE_NAME} nor a {macro_file.FILE_NAME}.")
    return existing[0]


def origin_of(path: Path) -> dict[str, Any]:
    """Return a variant file's record of the study that found it, or {} if it has no such record."""
    content = read_json(variant_path(path), "variant file")
    origin = content.get("origin") if isinstance(content, dict) else None
    return origin if isinstance(origin, dict) else {}


def _read_table(path: Path) -> VariantTable:
    """Read a variant's table from a variant file, or from a file that holds only macros."""
    content = read_json(path, "variant file")
    if not isinstance(content, dict) or "macros" in content:
        return {"macro": inline_file(str(path.absolute()))}
    check_format(content.pop("format", FORMAT), FORMAT, path)
    content.pop("origin", None)
    try:
        return as_table(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
