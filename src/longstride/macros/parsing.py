"""Parse and format macros as people write them: by action name or index, as text or as lists.

In text, commas separate the actions of a macro and `+` separates macros, as in `UP,UP+LEFT,FIRE`. A
hold repeats one action: `LEFT*16` is LEFT 16 times, and `holds:16` adds such a macro for every
action. Parsing has two stages. `split_macros` splits the input into actions as they were written,
and `parse_macros` turns those into indices of an environment's actions.
"""

import itertools
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

from longstride.errors import InputError, is_same_env, normalize_name, unknown
from longstride.macros.file import read_macros
from longstride.macros.published import PREFIX, published_macro

Macro = tuple[int, ...]  # the indices of primitive actions
Spelling = tuple[str | int, ...]  # a macro before it is matched to an environment's actions

MAX_LENGTH = 1000
NO_MACRO = "none"
_HOLDS = "holds:"
_HOLD = re.compile(r"(.+?)\s*\*\s*([-+]?[\d.]+)\s*")


def split_macros(value: Any, env: str = "", names: Sequence[str] = ()) -> tuple[Spelling, ...]:
    """Split any form of macro input into macros, each a tuple of its actions as they were written.

    `value` may be text such as `A,B+C,D`, the path of a macro file, a list of actions or a list of
    macros. It may also be a dict by environment name, or `published:LEARNER`, which give the macros
    for `env`. In a list, any of the action `names` counts as one action, even a name such as NONE
    or LEFT+FIRE. Holds such as `LEFT*16` are not expanded.
    """
    if value is None:
        return ()
    if isinstance(value, Mapping):
        entries = [entry for name, entry in value.items() if is_same_env(str(name), env)]
        if not entries:
            raise InputError(
                f"The table of macros has none for {env}, only for {', '.join(value)}."
            )
        return split_macros(entries[0], env, names)
    if isinstance(value, str) and value.strip().lower().startswith(PREFIX):
        return split_macros(published_macro(value, env))
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_path(value)):
        return tuple(macro for each in read_macros(Path(value)) for macro in _spell_one(each))
    if isinstance(value, str):
        return () if value.strip().lower() == NO_MACRO else _spell_one(value)
    if not isinstance(value, Iterable):
        raise InputError(f"{value!r} is not a macro. Write its actions, such as LEFT,LEFT,FIRE.")
    items = list(value)
    if items and all(_is_action(item, names) for item in items):
        return _spell_one(items)
    if any(isinstance(item, list | tuple) and not item for item in items):
        raise InputError("A macro needs at least one action. For no macros, give an empty list.")
    return tuple(macro for item in items for macro in split_macros(item, env, names))


def macro_values(value: Any, names: Sequence[str]) -> list[Any]:
    """Split the `macro` argument of a comparison into a list with one value for each variant.

    Text, a path, a dict, or a flat list of actions is a single value. Any other list has one value
    in each item. `names` are the environment's action names.
    """
    if value is None:
        return []
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    if not is_list:
        return [value]
    items = list(value)
    return [items] if items and all(_is_action(item, names) for item in items) else items


def parse_macros(value: Any, action_names: Sequence[str], env: str = "") -> tuple[Macro, ...]:
    """Parse macros into tuples of indices into `action_names`.

    They may come in any form that `split_macros` accepts. Holds such as `LEFT*16` are expanded.
    `env` is the environment's name.
    """
    macros: list[Macro] = []
    for spelling in split_macros(value, env, action_names):
        if len(spelling) == 1 and str(spelling[0]).lower().startswith(_HOLDS):
            length = _hold_length(str(spelling[0])[len(_HOLDS) :], spelling[0])
            macros += [(action,) * length for action in range(len(action_names))]
            continue
        holds = [_split_hold(item, action_names) for item in spelling]
        if (length := sum(count for _, count in holds)) > MAX_LENGTH:
            raise InputError(f"A macro of {length:,} steps is over the limit of {MAX_LENGTH:,}.")
        parts = [[action_index(action, action_names, env)] * count for action, count in holds]
        macros.append(tuple(itertools.chain.from_iterable(parts)))
    return tuple(macros)


def files_in(value: Any) -> list[Path]:
    """Return the paths of the existing macro files or run folders that a macro argument names."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_path(value)):
        return [Path(value)] if Path(value).exists() else []
    return [f for each in value for f in files_in(each)] if isinstance(value, list | tuple) else []


def has_holds(value: Any, names: Sequence[str], env: str = "") -> bool:
    """Tell whether `value` is written with a hold, such as `LEFT*16` or `holds:16`."""
    items = [
        str(item)
        for macro in split_macros(value, env, names)
        for item in macro
        if item not in names
    ]
    return any(_HOLD.fullmatch(item) or item.lower().startswith(_HOLDS) for item in items)


def without_holds(text: str) -> str:
    """Expand the holds in the output of `format_macros`, so that `UP*2` becomes `UP,UP`."""
    return re.sub(r"([^,+]+)\*(\d+)(?=[,+]|$)", lambda m: ",".join([m[1]] * int(m[2])), text)


def name_actions(macro: Macro, action_names: Sequence[str]) -> tuple[str, ...]:
    """Return the name of each action in a macro of indices."""
    return tuple(action_names[action] for action in macro)


def format_macros(macros: Iterable[Iterable[str | int]], holds_from: int | None = None) -> str:
    """Return macros as the text that `--macro` takes, or `none` if there are no macros.

    An action that is repeated `holds_from` times or more in a row is written as `ACTION*count`.

    >>> format_macros([["LEFT"] * 16 + ["FIRE"] * 2, ["UP", "UP"]], holds_from=4)
    'LEFT*16,FIRE,FIRE+UP,UP'
    """

    def words(macro: Iterable[str | int]) -> Iterator[str]:
        for action, run in itertools.groupby(map(str, macro)):
            count = len(list(run))
            yield from [f"{action}*{count}"] if count >= (holds_from or inf) else [action] * count

    return "+".join(text for macro in macros if (text := ",".join(words(macro)))) or NO_MACRO


def inline_file(text: str) -> Any:
    """Return the macros that a file holds if `text` is its path, and otherwise return `text`.

    The macros come as text, or as nested lists if an action's name would be misread in text.
    """
    if not is_path(text):
        return text
    macros = split_macros(text)
    is_plain = all(_is_action(action, ()) for macro in macros for action in macro)
    return format_macros(macros) if is_plain else [[list(macro) for macro in macros]]


def is_path(text: str) -> bool:
    """Tell whether the text of a macro argument looks like a path, and not like actions."""
    return text.lower().endswith(".json") or ("," not in text and bool({"/", os.sep} & set(text)))


def _is_action(item: Any, names: Sequence[str]) -> bool:
    """Tell whether an item of a list is a single action, and not a whole macro or a file's path."""
    if isinstance(item, str):
        return item in names or (
            not re.search("[,+]|^published:|^holds:", item, flags=re.I)
            and item.lower() != NO_MACRO
            and not is_path(item)
        )
    return isinstance(item, numbers.Number)


def _spell_one(macro: str | Sequence[Any]) -> tuple[Spelling, ...]:
    """Split text such as `A,B+C,D` into macros. A list of actions is taken as one macro."""
    if not isinstance(macro, str):
        return (tuple(macro),)
    macros = tuple(
        tuple(action.strip() for action in re.split("[,;]", text.strip(" \t()[]")))
        for text in macro.split("+")
    )
    if not all(all(actions) for actions in macros):
        raise InputError(f"The macro {macro!r} has an empty action. Write it like LEFT,LEFT,FIRE.")
    return macros


def _split_hold(item: str | int, names: Sequence[str]) -> tuple[str | int, int]:
    """Split `LEFT*16` into its action and its number of steps. A plain action has one step."""
    if isinstance(item, str) and item not in names and (match := _HOLD.fullmatch(item)):
        return match[1], _hold_length(match[2], item)
    return item, 1


def _hold_length(text: str, written: str | int) -> int:
    """Parse a hold's number of steps. `written` is the whole hold, for the error message."""
    if not re.fullmatch(r"\d{1,9}", text.strip()) or not 1 <= int(text) <= MAX_LENGTH:
        raise InputError(
            f"The hold {written} must last a whole number of steps, from 1 to the limit of "
            f"{MAX_LENGTH:,}."
        )
    return int(text)


def action_index(action: Any, names: Sequence[str], env: str) -> int:
    """Return the index of an action that is given by name or by number, or raise an InputError.

    Unless a name matches exactly, its case and punctuation are ignored. `env` is the environment's
    name, for the error message.
    """
    owner = env or "the environment"
    if isinstance(action, str):
        if action in names:
            return names.index(action)
        if not re.fullmatch(r"-?\d{1,9}", action.strip()):
            matches = [
                i
                for i, name in enumerate(names)
                if normalize_name(name) == normalize_name(action) != ""
            ]
            if len(matches) != 1:
                raise unknown(f"action for {owner}", action, names)
            return matches[0]
        action = int(action)
    if isinstance(action, bool) or not isinstance(action, numbers.Integral):
        raise InputError(f"{action!r} is not an action. Give a name or a whole number.")
    if not 0 <= int(action) < len(names):
        raise InputError(f"There is no action {action}: {owner} has 0 to {len(names) - 1}.")
    return int(action)
