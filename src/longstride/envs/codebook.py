"""Discretise a Box, MultiDiscrete or MultiBinary action space with a codebook.

A codebook is a short list of named actions from the space. The agent picks among them by index, so
macros and learners that need Discrete actions work on any of these spaces.
"""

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

from longstride.envs.box_scale import NO_BOUND
from longstride.errors import InputError

LARGEST_GRID = 32  # If a full grid has more actions than this, each action moves one dimension.
MAX_ACTIONS = 1000
_DEFAULT_LEVELS = 3
_FORMS = "Give the number of levels for each dimension, such as 5, or a list such as [[-1],[1]]."

CodedSpace = spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary


@dataclass(frozen=True)
class Codebook:
    """A list of named actions that stands in for a larger or continuous action space."""

    names: tuple[str, ...]
    actions: tuple[tuple[float, ...], ...]  # the numbers of each action, flattened

    def to_json(self) -> list[dict[str, Any]]:
        pairs = zip(self.names, self.actions, strict=True)
        return [{"name": name, "action": list(action)} for name, action in pairs]

    @classmethod
    def from_json(cls, entries: Sequence[Mapping[str, Any]]) -> "Codebook":
        actions = tuple(tuple(map(float, each["action"])) for each in entries)
        return cls(tuple(str(each["name"]) for each in entries), actions)

    def arrays(self, space: gym.Space) -> list[np.ndarray]:
        """Return the actions as members of `space`, and refuse any that lie outside it."""
        coded = _checked_space(space)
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
    """A wrapper whose Discrete actions are indices into a codebook of the inner space's actions."""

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
        """Return a boolean for each codebook action, true if the inner environment allows it.

        All actions are allowed if the inner environment has a Box, or has no `action_masks`.
        """
        space = self.env.action_space
        if isinstance(space, spaces.Box) or not self.env.has_wrapper_attr("action_masks"):
            return np.ones(len(self._arrays), bool)
        mask = self.env.get_wrapper_attr("action_masks")
        return self.allowed_by(mask() if callable(mask) else mask)

    def allowed_by(self, mask: Any) -> np.ndarray:
        """Convert a mask of the inner action space to a mask with one entry per codebook action.

        `mask` is in sb3-contrib's form, with an entry for each value of each dimension. A codebook
        action is allowed if all of its values are.
        """
        space = self.env.action_space
        mask = np.concatenate([np.ravel(each) for each in mask])
        low, high = _bounds(_checked_space(space))
        ends = np.cumsum(high - low + 1).astype(int)
        if len(mask) != ends[-1]:
            raise InputError(
                f"The action mask has {len(mask)} entries, but {space} needs {ends[-1]}: one for "
                "each value of each dimension."
            )
        below_highest = (high - np.array(self.codebook.actions)).astype(int)
        entries = ends - 1 - below_highest  # [actions, dimensions], positions in the mask
        return mask.astype(bool)[entries].all(axis=1)


def codebook_for(space: gym.Space, requested: Any = None) -> Codebook:
    """Build a codebook, which is a list of named actions, for a space that is not Discrete.

    `requested` is the value of `--actions`: the number of levels for each dimension, a list of
    actions, or a dict from names to actions. None gives the default grid.

    >>> codebook_for(spaces.Box(-2, 2, (1,)))
    Codebook(names=('LOW', 'MID', 'HIGH'), actions=((-2.0,), (0.0,), (2.0,)))
    """
    coded, requested = _checked_space(space), parse_actions(requested)
    is_levels = requested is None or isinstance(requested, int)
    codebook = _from_levels(coded, requested) if is_levels else _from_list(requested)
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
    """Return a placeholder codebook of two actions: all -1 and all +1, clipped to the bounds.

    Describing an environment needs Discrete actions, and this codebook provides them even for a
    space that no real codebook fits. No agent trains with it.
    """
    low, high = _bounds(_checked_space(space))
    actions = (np.clip(side, low, high).tolist() for side in (-1, 1))
    return Codebook(("LOW", "HIGH"), tuple(map(tuple, actions)))


def parse_actions(value: Any) -> Any:
    """Parse the value of `--actions` into None, a number of levels, a list or a dict of actions."""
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


def _checked_space(space: gym.Space) -> CodedSpace:
    """Return the space unchanged if it can have a codebook, and otherwise raise an InputError."""
    if not isinstance(space, CodedSpace):
        raise InputError(
            f"No codebook fits the action space {space}, which is not Discrete, Box, MultiDiscrete "
            "or MultiBinary. Give it one of those with --wrapper."
        )
    return space


def _from_list(requested: list[Any] | dict[str, Any]) -> Codebook:
    """Build a codebook from the user's list of actions, or dict from names to actions."""
    try:
        values = requested.values() if isinstance(requested, dict) else requested
        actions = tuple(tuple(np.array(each, float).ravel().tolist()) for each in values)
    except (TypeError, ValueError):
        raise InputError(f"The actions {requested} are not lists of numbers. {_FORMS}") from None
    names = tuple(requested) if isinstance(requested, dict) else tuple(map(_name_by_value, actions))
    if len(set(actions)) < len(actions) or len(set(names)) < len(names):
        raise InputError(f"The actions {requested} list one action twice.")
    if isinstance(requested, dict) and not all(name.isidentifier() for name in names):
        raise InputError(f"Name actions with letters, digits and _, unlike {', '.join(names)}.")
    return Codebook(names, actions)


def _name_by_value(action: Sequence[float]) -> str:
    """Name an action after its numbers, so that (-1, 0.5) is `NEG1_POS0.5`."""
    words = ["ZERO" if x == 0 else f"{'NEG' if x < 0 else 'POS'}{abs(x):g}" for x in action]
    return "_".join(words).replace("+", "")


def _bounds(space: CodedSpace) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each dimension, as flat arrays of floats."""
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = np.zeros(space.shape), np.ones(space.shape)
    return low.ravel().astype(float), high.ravel().astype(float)


def _from_levels(space: CodedSpace, count: int | None) -> Codebook:
    """Build a codebook from `count` evenly spaced levels in each dimension, or a default number.

    The codebook has every combination of levels if there are few enough. Otherwise it has the
    middle of the space, and the actions that differ from the middle in one dimension.
    """
    low, high = _bounds(space)
    if np.abs([low, high]).max() >= NO_BOUND:
        raise InputError(
            f"The action space {space} is unbounded, so it has no low and high for a codebook. "
            "List the actions to choose from, such as --actions [[-1],[0],[1]]."
        )
    is_integer = np.dtype(space.dtype).kind != "f"
    largest_grid = MAX_ACTIONS if is_integer and count else LARGEST_GRID
    if count is None:
        # Integers often stand for categories, so every value is included if the full grid is small.
        fits = is_integer and math.prod((high - low + 1).tolist()) <= LARGEST_GRID
        count = LARGEST_GRID if fits else _DEFAULT_LEVELS
    levels = [_levels(*ends, count, is_integer) for ends in zip(low, high, strict=True)]
    if len(levels) == 1 or math.prod(map(len, levels)) <= largest_grid:
        prefix = "V" if is_integer else ""
        entries = {
            prefix + "_".join(words): tuple(
                level[word] for level, word in zip(levels, words, strict=True)
            )
            for words in itertools.product(*levels)
        }
    else:
        middle = (np.floor((low + high) / 2) if is_integer else (low + high) / 2).tolist()
        entries = {"MID": tuple(middle)} | {
            f"D{i}_{word}": (*middle[:i], value, *middle[i + 1 :])
            for i, dimension in enumerate(levels)
            for word, value in dimension.items()
            if value != middle[i]
        }
    actions = tuple(entries.values())
    is_buttons = isinstance(space, spaces.MultiBinary)
    return Codebook(tuple(map(_name_by_buttons, actions) if is_buttons else entries), actions)


def _levels(low: float, high: float, count: int, is_integer: bool) -> dict[str, float]:
    """Return up to `count` evenly spaced values from `low` to `high`, keyed by their names.

    Integers are named by their value. Floats have names such as LOW, MID and HIGH50, which is
    halfway from the middle to the top.
    """
    if is_integer:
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
    """Name a MultiBinary action after the buttons that it presses, such as `B0_B2` or `NOOP`."""
    return "_".join(f"B{i}" for i, is_down in enumerate(action) if is_down) or "NOOP"
