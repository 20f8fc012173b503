"""Read the action names and masks of a Gymnasium environment with Discrete actions."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import EnumMeta
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.codebook import CodebookActions
from longstride.errors import InputError

MASK_KEYS = ("action_mask", "action_masks")  # of an `info`, or of a Dict observation
_MASK_METHODS = ("action_masks", "action_mask", "get_action_mask", "valid_action_mask")


def discrete_actions(env: gym.Env) -> gym.spaces.Discrete:
    assert isinstance(env.action_space, gym.spaces.Discrete)
    return env.action_space


def members_of(space: gym.spaces.Discrete, indices: Any) -> Any:
    """Turn an index from 0, or an array of them, into members of the space, in its own dtype."""
    return (np.asarray(indices, np.int64) + int(space.start)).astype(space.dtype)


def index_names(n_actions: int) -> tuple[str, ...]:
    return tuple(map(str, range(n_actions)))


def action_names(env: gym.Env, *, meanings_only: bool = False) -> tuple[str, ...]:
    """Return the environment's action names if each action has its own, or else the indices."""
    space = discrete_actions(env)
    found = []
    if env.has_wrapper_attr("get_action_meanings"):
        found.append(tuple(map(str, env.get_wrapper_attr("get_action_meanings")())))
    if not meanings_only and not _changes_actions(env):
        values = range(int(space.start), int(space.start) + int(space.n))
        found += [tuple(table[v] for v in values if v in table) for table in _name_tables(env)]
    fitting = (names for names in found if len(set(names)) == len(names) == space.n)
    return next(fitting, index_names(int(space.n)))


def layers(env: gym.Env) -> list[gym.Env]:
    """Return the wrappers from the outside in, followed by the environment itself."""
    return [env, *(layers(env.env) if isinstance(env, gym.Wrapper) else [])]


def mask_reader(env: gym.Env) -> Callable[[dict[str, Any]], np.ndarray | None]:
    """Return a function that reads the mask from a method, or else from a step's `info`."""
    for i, layer in enumerate(stack := layers(env)):
        if isinstance(layer, CodebookActions):
            return functools.partial(_coded_mask, layer, mask_reader(stack[i + 1]))
        if name := next((name for name in _MASK_METHODS if _offers(layer, name)), None):
            return functools.partial(_own_mask, layer, name)
    return mask_in


def _offers(layer: gym.Env, name: str) -> bool:
    if name == "action_masks":  # sb3-contrib's name, which may also be an attribute
        return hasattr(layer, name)
    if not callable(method := getattr(layer, name, None)):
        return False
    # Taxi's `action_mask` needs a state.
    return all(p.default is not p.empty for p in inspect.signature(method).parameters.values())


def _own_mask(owner: Any, name: str, info: dict[str, Any]) -> np.ndarray | None:
    mask = getattr(owner, name)
    return as_mask(mask() if callable(mask) else mask)


def mask_in(table: Mapping[str, Any]) -> np.ndarray | None:
    """Return the mask in an `info` or a Dict observation."""
    return as_mask(next((table[key] for key in MASK_KEYS if key in table), None))


def any_has_mask(infos: list[dict[str, Any]]) -> bool:
    """Tell quickly whether any of these `info`s has a key for a mask."""
    return any(infos) and not set().union(*infos).isdisjoint(MASK_KEYS)


def _coded_mask(coded: CodebookActions, read: Callable, info: dict[str, Any]) -> np.ndarray | None:
    mask = None if isinstance(coded.env.action_space, gym.spaces.Box) else read(info)
    return None if mask is None else coded.allowed_by(mask)


def as_mask(mask: Any) -> np.ndarray | None:
    """Flatten a mask. Gymnasium's has an array for each dimension, and None for a Box."""
    if isinstance(mask, tuple | list) and any(map(_has_entries, mask)):
        parts = map(as_mask, mask)
        return np.concatenate([each.ravel() for each in parts if each is not None])
    return None if mask is None else np.array(mask, dtype=bool)


def _has_entries(part: Any) -> bool:
    return isinstance(part, tuple | list) or np.ndim(part) > 0


class _MaskToInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(self, **keywords: Any) -> Any:
        observation, info = self.env.reset(**keywords)
        return observation, info | {"action_mask": mask_in(observation)}

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        return observation, *outcome, info | {"action_mask": mask_in(observation)}


class RefuseLateMasks(gym.Wrapper):
    """It stops a learner that was set up without masks, if the environment gives one after all."""

    def __init__(self, env: gym.Env, name: str) -> None:
        super().__init__(env)
        self._name = name

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        if any_has_mask([outcome[-1]]) and mask_in(outcome[-1]) is not None:
            raise InputError(
                f"{self._name} gave its first action mask only in training, too late for a learner "
                "of Stable-Baselines3. Give a mask from reset on, or use ppo or dqn. If forbidden "
                "actions do no harm there, give --set action_masks=false."
            )
        return outcome


def observes_mask(space: gym.Space | None) -> bool:
    return isinstance(space, gym.spaces.Dict) and not space.spaces.keys().isdisjoint(MASK_KEYS)


def with_mask_in_info(env: gym.Env) -> gym.Env:
    """Copy a mask that is part of the observation, as RLlib has it, to where it is read."""
    stack = layers(env)
    observing = [
        i for i, each in enumerate(stack) if observes_mask(getattr(each, "observation_space", None))
    ]
    if not observing or any(isinstance(each, _MaskToInfo) for each in stack):
        return env
    if observing[0] == 0:
        return _MaskToInfo(env)
    vars(stack[observing[0] - 1])["env"] = _MaskToInfo(
        stack[observing[0]]
    )  # It is flattened above.
    return env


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
