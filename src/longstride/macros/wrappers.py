"""Gymnasium wrappers that add macros, an action repeat or durations, for use with any trainer.

Longstride's own learners use `execution.Executor` instead, which plays the same primitive steps.
"""

import copy
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.actions import (
    MASK_KEYS,
    action_names,
    actions_from_indices,
    discrete_actions,
    index_names,
    mask_reader,
    with_mask_in_info,
)
from longstride.envs.categoricals import Categoricals, is_multi_space
from longstride.envs.codebook import Codebook, CodebookActions, codebook_for, is_float_box
from longstride.envs.goals import forbid_hindsight
from longstride.errors import InputError, normalize_name
from longstride.macros.durations import holds_for
from longstride.macros.execution import BoxStrides, DiscreteStrides, MultiStrides, choices_of
from longstride.macros.file import Provenance, read_provenance
from longstride.macros.parsing import files_in, format_macros, name_actions, parse_macros

_WHY_NO_HINDSIGHT = "a stride pays the sum of several steps' rewards, which no goal determines"


class MacroActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that adds macros, which are fixed sequences of actions, to the action space.

    A macro runs open-loop until it is done or the episode ends. Its reward is the sum of its
    steps' rewards, and `info["env_steps"]` is the number of primitive steps that it took.

    >>> env = MacroActions(gym.make("Acrobot-v1"), [(0, 0, 2)])
    >>> _ = env.reset(seed=0)
    >>> _, reward, _, _, info = env.step(3)
    >>> reward, info["env_steps"]
    (-3.0, 3)

    Args:
        env: The environment. Put frame skip, frame stacking, reward clipping and time limits
            inside this wrapper, so that they act on primitive steps.
        macros: Macros by action name or index, or the path of a `macro.json`. Indices count
            from 0, as the wrapper's actions do, whatever the `start` of the inner space.
        repeat: The number of primitive steps that every action is held for, alone or in a macro.
        actions: The codebook for a Box, MultiDiscrete or MultiBinary action space: levels for each
            dimension, or the actions themselves. By default it is the macro file's, if any.
        gamma: The discount of the rewards inside a macro. For the textbook rule, give your
            learner's gamma, and discount the next value by `gamma ** info["env_steps"]`.
        action_masks: Whether a macro stops before an action that the environment's mask forbids.
            Either way, a mask is extended to the macros: each is allowed when its first action is.

    Returns:
        The wrapped environment. Its action space is Discrete, with the primitive actions first and
        then the macros in the order given.
    """

    def __init__(
        self,
        env: gym.Env,
        macros: Any,
        *,
        repeat: int = 1,
        actions: Any = None,
        gamma: float = 1.0,
        action_masks: bool = True,
    ) -> None:
        files = {path: read_provenance(path) for path in files_in(macros)}
        discrete_env = with_mask_in_info(env)

        if not isinstance(env.action_space, gym.spaces.Discrete):
            codebook = _codebook(env, actions, files)
            discrete_env = CodebookActions(discrete_env, codebook)
            actions = dict(zip(codebook.names, codebook.actions, strict=True))
        elif actions is not None:
            raise InputError(f"{env.action_space} needs no codebook, so actions can't be given.")
        self._names = action_names(discrete_env)
        self.macros = parse_macros(macros, self._names)
        for path, provenance in files.items():
            for message in _warnings(provenance, env, self._names):
                warnings.warn(f"{path} {message}", stacklevel=2)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            macros=self.macros,
            repeat=repeat,
            actions=actions,
            gamma=gamma,
            action_masks=action_masks,
        )
        gym.Wrapper.__init__(self, env)
        self._discrete_env, self._read_mask = discrete_env, mask_reader(discrete_env)
        self._choices = choices_of(len(self._names), self.macros, repeat)
        self._strides = DiscreteStrides(self._choices)
        self._primitives = list(
            actions_from_indices(discrete_actions(discrete_env), range(len(self._names)))
        )
        self.longest_choice = self._strides.longest
        self._gamma = gamma
        self._stops_at_masks = action_masks
        self._info: dict[str, Any] = {}
        self.action_space = gym.spaces.Discrete(len(self._choices))
        if self.longest_choice > 1:
            forbid_hindsight(self, _WHY_NO_HINDSIGHT)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        # The `reset` of some environments takes no options.
        keywords = {} if options is None else {"options": options}
        observation, self._info = self._discrete_env.reset(seed=seed, **keywords)
        return observation, self._outer_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action).item()
        if not 0 <= action < len(self._choices):
            raise ValueError(f"{action} is not in the action space {self.action_space}.")
        total, steps = 0.0, 0
        for primitive in self._choices[int(action)]:
            if steps and self._forbids(primitive):
                break
            observation, reward, terminated, truncated, self._info = self._discrete_env.step(
                self._primitives[primitive]
            )
            total += self._gamma**steps * float(reward)
            steps += 1
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, self._outer_info() | {"env_steps": steps}

    def get_action_meanings(self) -> list[str]:
        """Return the name of each action and macro, as `--macro` would take it."""
        return [format_macros([name_actions(choice, self._names)]) for choice in self._choices]

    def action_masks(self) -> np.ndarray:
        """Return a boolean for each action and macro, true if its first action is allowed now.

        All are allowed if the environment has no mask.
        """
        mask = self._read_mask(self._info)
        if mask is None:
            return np.ones(len(self._choices), bool)
        return self._strides.allowed(mask[None])[0]

    def _forbids(self, primitive: int) -> bool:
        """Tell whether the current mask stops a macro from going on with this primitive action."""
        mask = self._read_mask(self._info) if self._stops_at_masks else None
        return mask is not None and not self._strides.permits(mask[None], np.array([primitive]))[0]

    def _outer_info(self) -> dict[str, Any]:
        """Return the inner `info`, with any mask in it extended to the macros."""
        keys = [key for key in MASK_KEYS if self._info.get(key) is not None]
        return self._info | {key: self.action_masks().astype(np.int8) for key in keys}


def _codebook(env: gym.Env, actions: Any, files: Mapping[Path, Provenance]) -> Codebook:
    """Return the codebook that `actions` asks for, or else the files', or else the default."""
    stored = {each.preprocessing.codebook for each in files.values() if each.preprocessing.codebook}
    if actions is not None or not stored:
        return codebook_for(env.action_space, actions)
    if len(stored) > 1:
        raise InputError("The macro files have different codebooks. Choose one with actions=.")
    return stored.pop()


def _warnings(provenance: Provenance, env: gym.Env, names: tuple[str, ...]) -> list[str]:
    """Return a warning for each reason why a file's macros may do harm in this environment."""
    messages = []
    spec, kind = env.unwrapped.spec, type(env.unwrapped)
    this_env = spec.id if spec else kind.__name__
    for origin in provenance.origins:
        if origin.get("verdict") == "hurts":
            messages.append("comes from a search whose verdict was `hurts`: the plain agent won.")
        origin_env = str(origin.get("env", this_env)).rpartition(":")[2]
        # A factory's name doesn't say which environment it makes.
        are_named_alike = ("-v" in origin_env) == (spec is not None)  # both ids, or neither
        is_comparable = are_named_alike or ":" not in str(origin.get("env"))
        spellings = normalize_name(origin_env), normalize_name(f"{origin_env}-v0")
        is_other = is_comparable and not normalize_name(this_env).endswith(spellings)
        if is_other and (names == index_names(len(names)) or provenance.is_by_index):
            messages.append(
                f"was found on {origin_env}, whose actions are known only by their indices. "
                f"They may mean something else in {this_env}."
            )
    return list(dict.fromkeys(messages))


class RepeatActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper that holds each action for `repeat` steps, and returns the sum of their rewards.

    The action stops early if the episode ends or the action mask changes. Unlike Gymnasium's
    `RepeatAction`, this wrapper gives the number of steps taken as `info["env_steps"]`.

    >>> env = RepeatActions(gym.make("Acrobot-v1"), 4)
    >>> _ = env.reset(seed=0)
    >>> _, reward, _, _, info = env.step(0)
    >>> reward, info["env_steps"]
    (-4.0, 4)

    Args:
        env: The environment, with any action space.
        repeat: The number of primitive steps that each action is held for.
        gamma: The discount of the rewards within one held action.
        action_masks: Whether an action stops when the environment's action mask changes.

    Returns:
        The wrapped environment, whose spaces are unchanged.
    """

    def __init__(
        self, env: gym.Env, repeat: int, *, gamma: float = 1.0, action_masks: bool = True
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, repeat=repeat, gamma=gamma, action_masks=action_masks
        )
        if repeat < 1:
            raise InputError(f"repeat must be 1 or more, not {repeat!r}.")
        gym.Wrapper.__init__(self, with_mask_in_info(env))
        self.repeat = self.longest_choice = repeat
        self._gamma, self._read_mask = gamma, mask_reader(self.env) if action_masks else None
        self._info: dict[str, Any] = {}
        if repeat > 1:
            forbid_hindsight(self, _WHY_NO_HINDSIGHT)

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        observation, self._info = self.env.reset(**keywords)
        return observation, self._info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, steps, mask = 0.0, 0, self._mask()
        while steps < self.repeat:
            # An environment may change an action in place.
            observation, reward, terminated, truncated, self._info = self.env.step(
                copy.deepcopy(action)
            )
            total += self._gamma**steps * float(reward)
            steps += 1
            if terminated or truncated or self._is_interrupted(action, mask):
                break
        return observation, total, terminated, truncated, self._info | {"env_steps": steps}

    def _is_interrupted(self, action: Any, first_mask: list[bool] | None) -> bool:
        """Tell whether a held action must stop, because the mask has changed since it began."""
        return self._mask() != first_mask

    def _mask(self) -> list[bool] | None:
        mask = self._read_mask(self._info) if self._read_mask else None
        return None if mask is None else mask.tolist()


class _TimedActions(RepeatActions):
    """A wrapper that adds a last dimension to a Box of actions, for each action's duration."""

    def __init__(self, env: gym.Env, repeat: int, durations: int, **kwargs: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat, durations=durations, **kwargs)
        super().__init__(env, repeat * durations, **kwargs)
        assert isinstance(env.action_space, gym.spaces.Box)
        self._strides = BoxStrides(env.action_space, repeat, durations)
        self.action_space = self._strides.box

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        row = np.reshape(action, (1, -1))
        self.repeat = int(self._strides.lengths(row)[0])
        return super().step(self._strides.primitives(row, 0)[0])


class _HeldCombinations(RepeatActions):
    """A wrapper that holds a MultiDiscrete or MultiBinary action for several steps.

    The action stops early if the episode ends or the mask forbids it. With durations, the action
    space is a flat MultiDiscrete that counts from 0, whose last dimension picks the duration.
    """

    def __init__(self, env: gym.Env, repeat: int, durations: int, **kwargs: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat, durations=durations, **kwargs)
        super().__init__(env, repeat * durations, **kwargs)
        assert is_multi_space(env.action_space)
        self._categoricals = Categoricals(env.action_space)
        self._strides = MultiStrides(self._categoricals, repeat, durations)
        self._is_timed, self._read_inner_mask = durations > 1, mask_reader(self.env)
        if self._is_timed:
            self.action_space = gym.spaces.MultiDiscrete(self._strides.sizes)

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**keywords)
        return observation, self._outer_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._is_timed:
            row = np.reshape(action, (1, -1))
            self.repeat = int(self._strides.lengths(row)[0])
            action = self._categoricals.actions(self._strides.primitives(row, 0))[0]
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, self._outer_info(info)

    def action_masks(self) -> np.ndarray:
        """Return the mask in sb3-contrib's form: an entry for each value of each dimension."""
        if (mask := self._read_inner_mask(self._info)) is None:
            return np.ones(self._strides.sizes.sum(), bool)
        return self._strides.allowed(self._categoricals.flat_mask(mask)[None])[0]

    def _is_interrupted(self, action: Any, first_mask: list[bool] | None) -> bool:
        if self._read_mask is None:
            return False
        indices = self._categoricals.indices(action)
        return not self._strides.permits(self.action_masks()[None], indices[None])[0]

    def _outer_info(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return the inner `info`, with any mask in it extended to the durations."""
        keys = [key for key in MASK_KEYS if self._is_timed and info.get(key) is not None]
        return info | {key: self.action_masks().astype(np.int8) for key in keys}


def with_strides(
    env: gym.Env, macros: Any, repeat: int, durations: int = 1, **kwargs: Any
) -> gym.Env:
    """Wrap an environment in whichever wrapper adds these macros, action repeat and durations.

    `durations` is the longest duration that the agent can pick, and 1 means none. `kwargs` are the
    wrapper's `gamma` and `action_masks`. Without macros, a Box of floats, a MultiDiscrete or a
    MultiBinary space is not discretised.
    """
    if not macros and is_multi_space(env.action_space):
        return _HeldCombinations(env, repeat, durations, **kwargs)
    if not macros and is_float_box(env.action_space) and durations > 1:
        return _TimedActions(env, repeat, durations, **kwargs)
    if not macros and not isinstance(env.action_space, gym.spaces.Discrete) and durations == 1:
        return RepeatActions(env, repeat, **kwargs)
    if durations > 1:
        without_holds = MacroActions(env, macros or [], **kwargs)
        n_actions = len(without_holds.get_action_meanings()) - len(without_holds.macros)
        macros = list(dict.fromkeys([*without_holds.macros, *holds_for(n_actions, durations)]))
    return MacroActions(env, macros, repeat=repeat, **kwargs)
