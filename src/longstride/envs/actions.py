"""Read the action names and masks of a Gymnasium environment with Discrete actions."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import EnumMeta
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.codebook import CodebookActions


def discrete_actions(env: gym.Env) -> gym.spaces.Discrete:
    assert isinstance(env.action_space, gym.spaces.Discrete)
    return env.action_space


def index_names(n_actions: int) -> tuple[str, ...]:
    return tuple(map(str, range(n_actions)))


def action_names(env: gym.Env, *, meanings_only: bool = False) -> tuple[str, ...]:
    """Return the environment's action names if each action has its own, or else the indices."""
    space = discrete_actions(env)
    found = []
    if env.has_wrapper_attr("get_action_meanings"):
        found.append(tuple(map(str, env.get_wrapper_attr("get_action_meanings")())))
    if not meanings_only and not _changes_actions(env):
        values = range(space.start, space.start + space.n)
        found += [tuple(table[v] for v in values if v in table) for table in _name_tables(env)]
    fitting = (names for names in found if len(set(names)) == len(names) == space.n)
    return next(fitting, index_names(int(space.n)))


def layers(env: gym.Env) -> list[gym.Env]:
    """Return the wrappers from the outside in, followed by the environment itself."""
    return [env, *(layers(env.env) if isinstance(env, gym.Wrapper) else [])]


def mask_reader(env: gym.Env) -> Callable[[dict[str, Any]], np.ndarray | None]:
    """Return a function that reads the mask from `action_masks`, or else from a step's `info`."""
    owners = [each for each in layers(env) if hasattr(each, "action_masks")]
    if any(isinstance(each, CodebookActions) for each in owners[:1]):
        # A codebook only passes a mask on, and the `info` from below it is about other actions.
        return lambda info: _own_mask(owners[0]) if len(owners) > 1 else None
    if owners:
        return lambda info: _own_mask(owners[0])
    return lambda info: _as_mask(info.get("action_mask"))


def _own_mask(owner: Any) -> np.ndarray | None:
    mask = owner.action_masks
    return _as_mask(mask() if callable(mask) else mask)


def _as_mask(mask: Any) -> np.ndarray | None:
    return None if mask is None else np.array(mask, dtype=bool)


def _changes_actions(env: gym.Env) -> bool:
    return env.action_space != env.unwrapped.action_space or any(
        isinstance(each, gym.ActionWrapper) for each in layers(env)
    )


def _name_tables(env: gym.Env) -> Iterator[Mapping[Any, str]]:
    inner = env.unwrapped
    for actions in (
        getattr(inner, "actions", None),  # MiniGrid
        getattr(getattr(inner, "action_type", None), "actions", None),  # highway-env
        getattr(inner, "Actions", None),
        getattr(sys.modules.get(type(inner).__module__), "Actions", None),  # Gymnasium's template
    ):
        if isinstance(actions, EnumMeta):
            members: list[Any] = list(actions)
            yield {each.value: each.name for each in members if isinstance(each.value, int)}
        elif dataclasses.is_dataclass(actions):  # as Tetris Gymnasium has them
            yield {value: name for name, value in vars(actions).items() if type(value) is int}
        elif isinstance(actions, Mapping):
            yield {
                value: name
                for value, name in actions.items()
                if isinstance(name, str) and name.isidentifier()
            }
