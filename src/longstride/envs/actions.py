"""Read the action names and the action masks of a Gymnasium environment.

Gymnasium has no standard for either, so this module knows the conventions of several libraries.
"""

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

MASK_KEYS = ("action_mask", "action_masks")  # keys of an `info` or of a Dict observation
_MASK_METHODS = ("action_masks", "action_mask", "get_action_mask", "valid_action_mask")


def discrete_actions(env: gym.Env) -> gym.spaces.Discrete:
    """Return the action space of an environment that is known to have a Discrete one."""
    assert isinstance(env.action_space, gym.spaces.Discrete)
    return env.action_space


def actions_from_indices(space: gym.spaces.Discrete, indices: Any) -> Any:
    """Convert an index from 0, or an array of indices, to actions of a Discrete space.

    This adds the space's `start`, and casts to its dtype.
    """
    return (np.asarray(indices, np.int64) + int(space.start)).astype(space.dtype)


def index_names(n_actions: int) -> tuple[str, ...]:
    """Return the names "0", "1" and so on, for actions that have no names of their own."""
    return tuple(map(str, range(n_actions)))


def action_names(env: gym.Env, *, meanings_only: bool = False) -> tuple[str, ...]:
    """Return a distinct name for each Discrete action, or the indices as text if there are none.

    Names come from `get_action_meanings`, or else from an enum or table of actions such as
    MiniGrid's. With `meanings_only`, only `get_action_meanings` is consulted.
    """
    space = discrete_actions(env)
    candidates = []
    if env.has_wrapper_attr("get_action_meanings"):
        candidates.append(tuple(map(str, env.get_wrapper_attr("get_action_meanings")())))
    if not meanings_only and not _changes_actions(env):
        values = range(int(space.start), int(space.start) + int(space.n))
        candidates += [tuple(table[v] for v in values if v in table) for table in _name_tables(env)]
    fitting = (names for names in candidates if len(set(names)) == len(names) == space.n)
    return next(fitting, index_names(int(space.n)))


def layers(env: gym.Env) -> list[gym.Env]:
    """Return the wrappers from the outside in, followed by the environment itself."""
    return [env, *(layers(env.env) if isinstance(env, gym.Wrapper) else [])]


def mask_reader(env: gym.Env) -> Callable[[dict[str, Any]], np.ndarray | None]:
    """Return a function that takes the latest `info`, and gives the current action mask or None.

    The function calls the mask method of the outermost layer that has one, and otherwise looks in
    the `info`. Where there is a codebook, it converts the mask to the codebook's actions.
    """
    for i, layer in enumerate(stack := layers(env)):
        if isinstance(layer, CodebookActions):
            return functools.partial(_codebook_mask, layer, mask_reader(stack[i + 1]))
        if name := next((name for name in _MASK_METHODS if _has_mask_source(layer, name)), None):
            return functools.partial(_mask_from_attribute, layer, name)
    return mask_in


def _has_mask_source(layer: gym.Env, name: str) -> bool:
    """Tell whether a wrapper or environment has a mask of this name that needs no arguments."""
    if name == "action_masks":  # sb3-contrib's name, which may also be an attribute
        return hasattr(layer, name)
    if not callable(method := getattr(layer, name, None)):
        return False
    # A method with a required argument is of no use. Taxi's `action_mask`, for one, needs a state.
    return all(p.default is not p.empty for p in inspect.signature(method).parameters.values())


def _mask_from_attribute(owner: Any, name: str, info: dict[str, Any]) -> np.ndarray | None:
    """Return the mask from the method or attribute `name` of `owner`. The `info` is not needed."""
    mask = getattr(owner, name)
    return as_mask(mask() if callable(mask) else mask)


def mask_in(table: Mapping[str, Any]) -> np.ndarray | None:
    """Return the action mask in an `info` or a Dict observation, or None if there is no mask."""
    return as_mask(next((table[key] for key in MASK_KEYS if key in table), None))


def any_has_mask(infos: list[dict[str, Any]]) -> bool:
    """Tell quickly whether any of these `info`s has a key for a mask."""
    return any(infos) and not set().union(*infos).isdisjoint(MASK_KEYS)


def _codebook_mask(
    coded: CodebookActions, read: Callable, info: dict[str, Any]
) -> np.ndarray | None:
    """Read the inner environment's mask with `read`, and convert it to the codebook's actions."""
    mask = None if isinstance(coded.env.action_space, gym.spaces.Box) else read(info)
    return None if mask is None else coded.allowed_by(mask)


def as_mask(mask: Any) -> np.ndarray | None:
    """Convert an action mask to a boolean array, or return None if `mask` is None.

    Gymnasium's form, a tuple with an array for each dimension and None for a Box, is concatenated.
    """
    if isinstance(mask, tuple | list) and any(map(_has_entries, mask)):
        parts = map(as_mask, mask)
        return np.concatenate([each.ravel() for each in parts if each is not None])
    return None if mask is None else np.array(mask, dtype=bool)


def _has_entries(part: Any) -> bool:
    return isinstance(part, tuple | list) or np.ndim(part) > 0


class _MaskToInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that copies the action mask from a Dict observation to `info["action_mask"]`."""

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
    """A wrapper that raises an InputError as soon as a step's `info` holds an action mask.

    It is for Stable-Baselines3's learners, which can't start to obey masks once they have been set
    up without them.
    """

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
    """Tell whether an observation space is a Dict with an action mask among its keys."""
    return isinstance(space, gym.spaces.Dict) and not space.spaces.keys().isdisjoint(MASK_KEYS)


def with_mask_in_info(env: gym.Env) -> gym.Env:
    """Return the environment, changed so that a mask in its Dict observation is also in its `info`.

    RLlib's environments put the mask in the observation, but `mask_reader` looks in the `info`.
    """
    stack = layers(env)
    observing = [
        i for i, each in enumerate(stack) if observes_mask(getattr(each, "observation_space", None))
    ]
    if not observing or any(isinstance(each, _MaskToInfo) for each in stack):
        return env
    outermost = observing[0]
    if outermost == 0:
        return _MaskToInfo(env)
    # A wrapper hides the mask, as by flattening the Dict, so the mask is copied beneath it.
    vars(stack[outermost - 1])["env"] = _MaskToInfo(stack[outermost])
    return env


def _changes_actions(env: gym.Env) -> bool:
    """Tell whether a wrapper may have changed what the innermost environment's actions mean."""
    return env.action_space != env.unwrapped.action_space or any(
        isinstance(each, gym.ActionWrapper) for each in layers(env)
    )


def _name_tables(env: gym.Env) -> Iterator[Mapping[Any, str]]:
    """Yield each mapping from action values to names that the innermost environment declares."""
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
