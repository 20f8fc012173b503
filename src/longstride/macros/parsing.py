"""Parse and format macros as people write them: by action name or index, as text or as lists."""

import itertools
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any

from longstride.errors import InputError, fold, unknown
from longstride.macros.file import read_macros
from longstride.macros.published import PREFIX, published_macro

Macro = tuple[int, ...]
Spelling = tuple[str | int, ...]  # a macro before it is matched to an environment's actions

MAX_LENGTH = 1000
NO_MACRO = "none"
_HOLDS = "holds:"
_HOLD = re.compile(r"(.+?)\s*\*\s*([-+]?[\d.]+)\s*")


def spell(value: Any, env: str = "", names: Sequence[str] = ()) -> tuple[Spelling, ...]:
    """Read the macros in `A,B+C,D`, in a macro file, in a list of actions or in a list of macros.

    A table by environment, and `published:LEARNER`, give the macros for `env`. In a list, any of
    `names` is an action, even one such as NONE or LEFT+FIRE. Holds stay as they are written.
    """
    if value is None:
        return ()
    if isinstance(value, Mapping):
        if not (own := [each for name, each in value.items() if _is_same_env(str(name), env)]):
            raise InputError(
                f"The table of macros has none for {env}, only for {', '.join(value)}."
            )
        return spell(own[0], env, names)
    if isinstance(value, str) and value.strip().lower().startswith(PREFIX):
        return spell(published_macro(value, env))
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
    return tuple(macro for item in items for macro in spell(item, env, names))


def macro_values(value: Any, names: Sequence[str]) -> list[Any]:
    """Split a list of macro values into one for each variant. A single value may stand alone."""
    if value is None:
        return []
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    if not is_list:
        return [value]
    items = list(value)
    return [items] if items and all(_is_action(item, names) for item in items) else items


def parse_macros(value: Any, action_names: Sequence[str], env: str = "") -> tuple[Macro, ...]:
    """Parse the macros of `value` into indices of `action_names`."""
    macros: list[Macro] = []
    for spelling in spell(value, env, action_names):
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
    """Return the existing macro files that `value` names."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and is_path(value)):
        return [Path(value)] if Path(value).exists() else []
    return [f for each in value for f in files_in(each)] if isinstance(value, list | tuple) else []


def has_holds(value: Any, names: Sequence[str], env: str = "") -> bool:
    """Tell whether `value` is written with a hold, such as `LEFT*16` or `holds:16`."""
    items = [str(item) for macro in spell(value, env, names) for item in macro if item not in names]
    return any(_HOLD.fullmatch(item) or item.lower().startswith(_HOLDS) for item in items)


def without_holds(text: str) -> str:
    """Expand the holds in the output of `format_macros`, so that `UP*2` becomes `UP,UP`."""
    return re.sub(r"([^,+]+)\*(\d+)(?=[,+]|$)", lambda m: ",".join([m[1]] * int(m[2])), text)


def name_actions(macro: Macro, action_names: Sequence[str]) -> tuple[str, ...]:
    return tuple(action_names[action] for action in macro)


def format_macros(macros: Iterable[Iterable[str | int]], holds_from: int | None = None) -> str:
    """Write macros as `--macro` takes them. A run of `holds_from` steps or more becomes a hold.

    >>> format_macros([["LEFT"] * 16 + ["FIRE"] * 2, ["UP", "UP"]], holds_from=4)
    'LEFT*16,FIRE,FIRE+UP,UP'
    """

    def words(macro: Iterable[str | int]) -> Iterator[str]:
        for action, run in itertools.groupby(map(str, macro)):
            count = len(list(run))
            yield from [f"{action}*{count}"] if count >= (holds_from or inf) else [action] * count

    return "+".join(text for macro in macros if (text := ",".join(words(macro)))) or NO_MACRO


def inline_file(text: str) -> Any:
    """Replace a macro file's path with the macros that it holds. Any other text stays as it is."""
    if not is_path(text):
        return text
    macros = spell(text)
    is_plain = all(_is_action(action, ()) for macro in macros for action in macro)
    return format_macros(macros) if is_plain else [[list(macro) for macro in macros]]


def is_path(text: str) -> bool:
    return text.lower().endswith(".json") or ("," not in text and bool({"/", os.sep} & set(text)))


def _is_same_env(written: str, env: str) -> bool:
    return fold(env) in (fold(written), fold(re.sub(r"^ALE/|-v5$", "", written)))


def _is_action(item: Any, names: Sequence[str]) -> bool:
    if isinstance(item, str):
        return item in names or (
            not re.search("[,+]|^published:|^holds:", item, flags=re.I)
            and item.lower() != NO_MACRO
            and not is_path(item)
        )
    return isinstance(item, numbers.Number)


def _spell_one(macro: str | Sequence[Any]) -> tuple[Spelling, ...]:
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
    if not re.fullmatch(r"\d{1,9}", text.strip()) or not 1 <= int(text) <= MAX_LENGTH:
        raise InputError(
            f"The hold {written} must last a whole number of steps, from 1 to the limit of "
            f"{MAX_LENGTH:,}."
        )
    return int(text)


def action_index(action: Any, names: Sequence[str], env: str) -> int:
    owner = env or "the environment"
    if isinstance(action, str):
        if action in names:
            return names.index(action)
        if not re.fullmatch(r"-?\d{1,9}", action.strip()):
            matches = [i for i, name in enumerate(names) if fold(name) == fold(action) != ""]
            if len(matches) != 1:
                raise unknown(f"action for {owner}", action, names)
            return matches[0]
        action = int(action)
    if isinstance(action, bool) or not isinstance(action, numbers.Integral):
        raise InputError(f"{action!r} is not an action. Give a name or a whole number.")
    if not 0 <= int(action) < len(names):
        raise InputError(f"There is no action {action}: {owner} has 0 to {len(names) - 1}.")
    return int(action)
