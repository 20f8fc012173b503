"""Gymnasium wrappers that add macros or an action repeat to an environment, for any trainer."""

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
    discrete_actions,
    index_names,
    mask_reader,
    members_of,
    with_mask_in_info,
)
from longstride.envs.categoricals import Categoricals, is_multi_space
from longstride.envs.codebook import Codebook, CodebookActions, codebook_for, is_float_box
from longstride.envs.goals import forbid_hindsight
from longstride.errors import InputError, fold
from longstride.macros.durations import holds_for
from longstride.macros.execution import Combinations, Repeats, choices_of
from longstride.macros.file import Provenance, read_provenance
from longstride.macros.parsing import files_in, format_macros, name_actions, parse_macros

_SUMMED = "a stride pays the sum of several steps' rewards, which no goal determines"


class MacroActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Add macros to an environment's actions, after the primitive ones.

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
        repeat: The primitive steps that every action is held for, alone or within a macro.
        actions: The codebook for a Box, MultiDiscrete or MultiBinary action space: levels for each
            dimension, or the actions themselves. By default it is the macro file's, if any.
        gamma: Discounts the rewards inside a macro. For the textbook rule, give your learner's
            gamma, and discount the next value by `gamma ** info["env_steps"]`.
        action_masks: Whether a macro stops before an action that the environment's mask forbids.
            Either way, a mask is extended to the macros: each is allowed when its first action is.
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
        coded = with_mask_in_info(env)

        if not isinstance(env.action_space, gym.spaces.Discrete):
            codebook = _codebook(env, actions, files)
            coded = CodebookActions(coded, codebook)
            actions = dict(zip(codebook.names, codebook.actions, strict=True))
        elif actions is not None:
            raise InputError(f"{env.action_space} needs no codebook, so actions can't be given.")
        self._names = action_names(coded)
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
        self._coded, self._read_mask = coded, mask_reader(coded)
        self._choices = choices_of(len(self._names), self.macros, repeat)
        self._first_actions = [actions[0] for actions in self._choices]
        self._primitives = list(members_of(discrete_actions(coded), range(len(self._names))))
        self.longest_choice = max(map(len, self._choices))
        self._gamma = gamma
        self._stops_at_masks = action_masks
        self._info: dict[str, Any] = {}
        self.action_space = gym.spaces.Discrete(len(self._choices))
        if self.longest_choice > 1:
            forbid_hindsight(self, _SUMMED)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        given = {} if options is None else {"options": options}  # which some environments lack
        observation, self._info = self._coded.reset(seed=seed, **given)
        return observation, self._outer_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action).item()
        if not 0 <= action < len(self._choices):
            raise ValueError(f"{action} is not in the action space {self.action_space}.")
        total, steps = 0.0, 0
        for primitive in self._choices[int(action)]:
            if steps and self._forbids(primitive):
                break
            observation, reward, terminated, truncated, self._info = self._coded.step(
                self._primitives[primitive]
            )
            total += self._gamma**steps * float(reward)
            steps += 1
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, self._outer_info() | {"env_steps": steps}

    def get_action_meanings(self) -> list[str]:
        return [format_macros([name_actions(choice, self._names)]) for choice in self._choices]

    def action_masks(self) -> np.ndarray:
        """Return the allowed actions and macros. All are allowed if the environment has no mask."""
        mask = self._read_mask(self._info)
        return np.ones(len(self._choices), bool) if mask is None else mask[self._first_actions]

    def _forbids(self, primitive: int) -> bool:
        mask = self._read_mask(self._info) if self._stops_at_masks else None
        return mask is not None and not mask[primitive]

    def _outer_info(self) -> dict[str, Any]:
        """Return the inner `info`, with any mask in it extended to the macros."""
        keys = [key for key in MASK_KEYS if self._info.get(key) is not None]
        return self._info | {key: self.action_masks().astype(np.int8) for key in keys}


def _codebook(env: gym.Env, actions: Any, files: Mapping[Path, Provenance]) -> Codebook:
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
    here = spec.id if spec else kind.__name__
    for origin in provenance.origins:
        if origin.get("verdict") == "hurts":
            messages.append("comes from a search whose verdict was `hurts`: the plain agent won.")
        there = str(origin.get("env", here)).rpartition(":")[2]
        # A factory's name doesn't say which environment it makes.
        is_comparable = ("-v" in there) == (spec is not None) or ":" not in str(origin.get("env"))
        is_other = is_comparable and not fold(here).endswith((fold(there), fold(f"{there}-v0")))
        if is_other and (names == index_names(len(names)) or provenance.is_by_index):
            messages.append(
                f"was found on {there}, whose actions are known only by their indices. They may "
                f"mean something else in {here}."
            )
    return list(dict.fromkeys(messages))


class RepeatActions(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Hold each action for `repeat` steps, or until the episode ends or its action mask changes.

    Unlike Gymnasium's `RepeatAction`, it gives the steps taken as `info["env_steps"]`.
    """

    def __init__(
        self, env: gym.Env, repeat: int, *, gamma: float = 1.0, action_masks: bool = True
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, repeat=repeat, gamma=gamma, action_masks=action_masks
        )
        gym.Wrapper.__init__(self, env)
        self.repeat = self.longest_choice = repeat
        self._gamma, self._read_mask = gamma, mask_reader(env) if action_masks else None
        self._info: dict[str, Any] = {}
        if repeat > 1:
            forbid_hindsight(self, _SUMMED)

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
        return self._mask() != first_mask

    def _mask(self) -> list[bool] | None:
        mask = self._read_mask(self._info) if self._read_mask else None
        return None if mask is None else mask.tolist()


class _TimedActions(RepeatActions):
    """Give a Box of actions one more dimension, which says how long the rest is held."""

    def __init__(self, env: gym.Env, repeat: int, durations: int, **rules: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat, durations=durations, **rules)
        super().__init__(env, repeat * durations, **rules)
        assert isinstance(env.action_space, gym.spaces.Box)
        self._strides = Repeats(env.action_space, repeat, durations)
        self.action_space = self._strides.box

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        row = np.reshape(action, (1, -1))
        self.repeat = int(self._strides.lengths(row)[0])
        return super().step(self._strides.primitives(row, 0)[0])


class _HeldCombinations(RepeatActions):
    """Hold a MultiDiscrete or MultiBinary action, for as long as the mask allows it.

    With durations the space is a flat MultiDiscrete that counts from 0, whose last dimension picks
    the duration.
    """

    def __init__(self, env: gym.Env, repeat: int, durations: int, **rules: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat, durations=durations, **rules)
        super().__init__(with_mask_in_info(env), repeat * durations, **rules)
        assert is_multi_space(env.action_space)
        self._categoricals = Categoricals(env.action_space)
        self._strides = Combinations(self._categoricals, repeat, durations)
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
        """Return an entry for each value of each dimension, as sb3-contrib takes them."""
        if (mask := self._read_inner_mask(self._info)) is None:
            return np.ones(self._strides.sizes.sum(), bool)
        return self._strides.allowed(self._categoricals.flat_mask(mask)[None])[0]

    def _is_interrupted(self, action: Any, first_mask: list[bool] | None) -> bool:
        if self._read_mask is None:
            return False
        entries = self._categoricals.entries(self._categoricals.indices(action))
        return not self.action_masks()[entries].all()

    def _outer_info(self, info: dict[str, Any]) -> dict[str, Any]:
        """Return the inner `info`, with any mask in it extended to the durations."""
        keys = [key for key in MASK_KEYS if self._is_timed and info.get(key) is not None]
        return info | {key: self.action_masks().astype(np.int8) for key in keys}


def with_strides(
    env: gym.Env, macros: Any, repeat: int, durations: int = 1, **rules: Any
) -> gym.Env:
    """Add strides to an environment. Without macros, it keeps its whole action space."""
    if not macros and is_multi_space(env.action_space):
        return _HeldCombinations(env, repeat, durations, **rules)
    if not macros and is_float_box(env.action_space) and durations > 1:
        return _TimedActions(env, repeat, durations, **rules)
    if not macros and not isinstance(env.action_space, gym.spaces.Discrete) and durations == 1:
        return RepeatActions(env, repeat, **rules)
    if durations > 1:
        alone = MacroActions(env, macros or [], **rules)
        n_actions = len(alone.get_action_meanings()) - len(alone.macros)
        macros = list(dict.fromkeys([*alone.macros, *holds_for(n_actions, durations)]))
    return MacroActions(env, macros, repeat=repeat, **rules)
