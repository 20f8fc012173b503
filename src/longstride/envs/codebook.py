"""A few named actions that stand for a Box, MultiDiscrete or MultiBinary action space."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.errors import InputError

LARGEST_GRID = 32  # actions; past this, one dimension moves at a time
MAX_ACTIONS = 1000
_DEFAULT_LEVELS = 3
_NO_BOUND = 1e30  # float32's largest number often stands for infinity
_FORMS = "Give the number of levels for each dimension, such as 5, or a list such as [[-1],[1]]."

CodedSpace = spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary


@dataclass(frozen=True)
class Codebook:
    names: tuple[str, ...]
    actions: tuple[tuple[float, ...], ...]  # each one flat

    def to_json(self) -> list[dict[str, Any]]:
        pairs = zip(self.names, self.actions, strict=True)
        return [{"name": name, "action": list(action)} for name, action in pairs]

    @classmethod
    def from_json(cls, entries: Sequence[Mapping[str, Any]]) -> "Codebook":
        actions = tuple(tuple(map(float, each["action"])) for each in entries)
        return cls(tuple(str(each["name"]) for each in entries), actions)

    def arrays(self, space: gym.Space) -> list[np.ndarray]:
        """Return the actions as members of `space`, and refuse any that lie outside it."""
        coded = _coded(space)
        arrays = []
        for action in self.actions:
            if len(action) != math.prod(coded.shape):
                raise InputError(
                    f"The action {list(action)} has {len(action)} numbers, but the action space "
                    f"{space} takes {math.prod(coded.shape)}."
                )
            array = np.reshape(action, coded.shape).astype(coded.dtype)
            if not coded.contains(array) or not np.allclose(array.ravel(), action, rtol=1e-3):
                raise InputError(f"The action {list(action)} is outside the action space {space}.")
            arrays.append(array)
        return arrays


class CodebookActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Give an environment the codebook's actions, as a Discrete space with names."""

    def __init__(self, env: gym.Env, codebook: Codebook) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, codebook=codebook)
        gym.ActionWrapper.__init__(self, env)
        self.codebook = codebook
        self._arrays = codebook.arrays(env.action_space)
        self.action_space = spaces.Discrete(len(self._arrays))

    def action(self, action: Any) -> np.ndarray:
        return self._arrays[int(action)].copy()  # an environment may clip it in place

    def get_action_meanings(self) -> list[str]:
        return list(self.codebook.names)

    def action_masks(self) -> np.ndarray:
        """Return the allowed codebook actions.

        The inner mask is in sb3-contrib's form, with an entry for each value of each dimension.
        """
        space = self.env.action_space
        if isinstance(space, spaces.Box) or not self.env.has_wrapper_attr("action_masks"):
            return np.ones(len(self._arrays), bool)
        mask = self.env.get_wrapper_attr("action_masks")
        return self.allowed_by(mask() if callable(mask) else mask)

    def allowed_by(self, mask: Any) -> np.ndarray:
        space = self.env.action_space
        mask = np.concatenate([np.ravel(each) for each in mask])
        low, high = _bounds(_coded(space))
        ends = np.cumsum(high - low + 1).astype(int)
        if len(mask) != ends[-1]:
            raise InputError(
                f"The action mask has {len(mask)} entries, but {space} needs {ends[-1]}: one for "
                "each value of each dimension."
            )
        entries = ends - 1 - (high - np.array(self.codebook.actions)).astype(int)
        return mask.astype(bool)[entries].all(axis=1)


def codebook_for(space: gym.Space, asked: Any = None) -> Codebook:
    """Build a codebook for an action space.

    `asked` is the number of levels for each dimension, a list of actions, or a table by name.

    >>> codebook_for(spaces.Box(-2, 2, (1,)))
    Codebook(names=('LOW', 'MID', 'HIGH'), actions=((-2.0,), (0.0,), (2.0,)))
    """
    coded, asked = _coded(space), parse_actions(asked)
    is_levels = asked is None or isinstance(asked, int)
    codebook = _by_levels(coded, asked) if is_levels else _listed(asked)
    if not 2 <= len(codebook.names) <= MAX_ACTIONS:
        raise InputError(
            f"The codebook for {space} would have {len(codebook.names):,} actions, and needs 2 to "
            f"{MAX_ACTIONS:,}. List the actions to choose from with --actions."
        )
    codebook.arrays(space)
    return codebook


def is_float_box(space: gym.Space | None) -> TypeGuard[spaces.Box]:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"


def stand_in_codebook(space: gym.Space) -> Codebook:
    """Return two actions near 0, with which an environment can be described whatever its space."""
    low, high = _bounds(_coded(space))
    actions = (np.clip(side, low, high).tolist() for side in (-1, 1))
    return Codebook(("LOW", "HIGH"), tuple(map(tuple, actions)))


def parse_actions(value: Any) -> Any:
    """Parse the value of `--actions` into plain data."""
    if isinstance(value, str):
        text = value.strip()
        try:
            value = json.loads(text if re.fullmatch(r"\d+|[\[{].*", text, re.S) else f"[{text}]")
        except (ValueError, RecursionError):
            raise InputError(f"The actions {value!r} can't be read. {_FORMS}") from None
    try:
        value = json.loads(json.dumps(value, default=lambda array: array.tolist()))
    except (AttributeError, TypeError):
        raise InputError(f"{value!r} are no actions. {_FORMS}") from None
    is_levels = type(value) is int and 2 <= value <= MAX_ACTIONS
    if not (value is None or is_levels or isinstance(value, list | dict)):
        raise InputError(f"The actions can't be {value!r}: a codebook needs 2 or more. {_FORMS}")
    return value


def _coded(space: gym.Space) -> CodedSpace:
    if not isinstance(space, CodedSpace):
        raise InputError(
            f"No codebook fits the action space {space}, which is not Discrete, Box, MultiDiscrete "
            "or MultiBinary. Give it one of those with --wrapper."
        )
    return space


def _listed(asked: list[Any] | dict[str, Any]) -> Codebook:
    try:
        values = asked.values() if isinstance(asked, dict) else asked
        actions = tuple(tuple(np.array(each, float).ravel().tolist()) for each in values)
    except (TypeError, ValueError):
        raise InputError(f"The actions {asked} are not lists of numbers. {_FORMS}") from None
    names = tuple(asked) if isinstance(asked, dict) else tuple(map(_name_by_value, actions))
    if len(set(actions)) < len(actions) or len(set(names)) < len(names):
        raise InputError(f"The actions {asked} list one action twice.")
    if isinstance(asked, dict) and not all(name.isidentifier() for name in names):
        raise InputError(f"Name actions with letters, digits and _, unlike {', '.join(names)}.")
    return Codebook(names, actions)


def _name_by_value(action: Sequence[float]) -> str:
    words = ["ZERO" if x == 0 else f"{'NEG' if x < 0 else 'POS'}{abs(x):g}" for x in action]
    return "_".join(words).replace("+", "")


def _bounds(space: CodedSpace) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = np.zeros(space.shape), np.ones(space.shape)
    return low.ravel().astype(float), high.ravel().astype(float)


def _by_levels(space: CodedSpace, count: int | None) -> Codebook:
    low, high = _bounds(space)
    if np.abs([low, high]).max() >= _NO_BOUND:
        raise InputError(
            f"The action space {space} is unbounded, so it has no low and high for a codebook. "
            "List the actions to choose from, such as --actions [[-1],[0],[1]]."
        )
    is_whole = np.dtype(space.dtype).kind != "f"
    largest_grid = MAX_ACTIONS if is_whole and count else LARGEST_GRID
    if count is None:
        # Whole numbers are often kinds, not amounts, so none is dropped while all of them fit.
        fits = is_whole and math.prod((high - low + 1).tolist()) <= LARGEST_GRID
        count = LARGEST_GRID if fits else _DEFAULT_LEVELS
    levels = [_levels(*ends, count, is_whole) for ends in zip(low, high, strict=True)]
    if len(levels) == 1 or math.prod(map(len, levels)) <= largest_grid:
        prefix = "V" if is_whole else ""
        entries = {
            prefix + "_".join(words): tuple(map(dict.__getitem__, levels, words))
            for words in itertools.product(*levels)
        }
    else:
        rest = (np.floor((low + high) / 2) if is_whole else (low + high) / 2).tolist()
        entries = {"MID": tuple(rest)} | {
            f"D{i}_{word}": (*rest[:i], value, *rest[i + 1 :])
            for i, dimension in enumerate(levels)
            for word, value in dimension.items()
            if value != rest[i]
        }
    actions = tuple(entries.values())
    is_buttons = isinstance(space, spaces.MultiBinary)
    return Codebook(tuple(map(_name_by_buttons, actions) if is_buttons else entries), actions)


def _levels(low: float, high: float, count: int, is_whole: bool) -> dict[str, float]:
    """Return one dimension's values by name. HIGH50 is halfway from the middle to the top."""
    if is_whole:
        values = np.floor(np.linspace(low, high, count)).tolist()
        return {f"{value:.0f}".replace("-", "NEG"): value for value in values}
    if low == high:
        return {"MID": float(low)}
    levels = {}
    for step in range(count):
        side = (2 * step - (count - 1)) / (count - 1)
        percent = "" if abs(side) == 1 else f"{abs(side) * 100:.{2 if count < 100 else 3}g}"
        word = "MID" if side == 0 else f"{'LOW' if side < 0 else 'HIGH'}{percent}"
        levels[word] = float((low * (1 - side) + high * (1 + side)) / 2)
    return levels


def _name_by_buttons(action: Sequence[float]) -> str:
    return "_".join(f"B{i}" for i, is_down in enumerate(action) if is_down) or "NOOP"
