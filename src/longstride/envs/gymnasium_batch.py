"""Any discrete-action Gymnasium environment on the batch protocol."""

import copy
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.batch import TERMINATED, TRUNCATED, Batch, Layout
from longstride.envs.observations import Encoding, encoding, is_finite
from longstride.errors import InputError


def discrete_actions(env: gym.Env) -> gym.spaces.Discrete:
    if not isinstance(env.action_space, gym.spaces.Discrete):
        kind = "continuous" if isinstance(env.action_space, gym.spaces.Box) else "not Discrete"
        raise InputError(
            f"The action space {env.action_space} is {kind}. A macro is a sequence of discrete "
            "actions, so wrap the environment to give it a Discrete action space."
        )
    return env.action_space


def action_names(env: gym.Env) -> tuple[str, ...]:
    """The environment's own names, if it has a different one for each action, or the indices."""
    n_actions = int(discrete_actions(env).n)
    if env.has_wrapper_attr("get_action_meanings"):
        names = tuple(map(str, env.get_wrapper_attr("get_action_meanings")()))
        if len(set(names)) == len(names) == n_actions:
            return names
    return tuple(map(str, range(n_actions)))


def action_mask(env: gym.Env, info: dict[str, Any]) -> np.ndarray | None:
    """The allowed actions, from `action_masks()` or else from the latest `info`."""
    if env.has_wrapper_attr("action_masks"):
        mask = env.get_wrapper_attr("action_masks")()
    else:
        mask = info.get("action_mask")
    return None if mask is None else np.array(mask, dtype=bool)


def layout_of(env: gym.Env) -> Layout:
    names = action_names(env)
    shape, dtype, _ = encoding(env.observation_space)
    _, info = env.reset(seed=0)
    return Layout(
        n_actions=len(names),
        action_names=names,
        shape=tuple(map(int, shape)),
        dtype=dtype,
        finite=is_finite(env.observation_space) and dtype != "uint8",
        has_masks=action_mask(env, info) is not None,
    )


class GymnasiumBatch(Batch):
    def __init__(self, make: Callable[[], gym.Env], seeds: list[int], raw: bool = False) -> None:
        """With `raw`, observations stay as they come, in an array of objects."""
        self.n_envs = len(seeds)
        self.envs = [make() for _ in seeds]
        if len({id(env.unwrapped) for env in self.envs}) < self.n_envs:
            raise ValueError("The function must make a new environment each time it is called.")
        self._first_action = int(discrete_actions(self.envs[0]).start)
        as_objects = Encoding((), "object", copy.deepcopy)
        shape, dtype, self._convert = (
            as_objects if raw else encoding(self.envs[0].observation_space)
        )
        self._observations = np.zeros((self.n_envs, *shape), dtype=dtype)
        self._infos: list[dict[str, Any]] = [{} for _ in seeds]
        for member, seed in enumerate(seeds):
            self._store(member, *self.envs[member].reset(seed=seed))

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags = [], []
        for member, action in zip(members.tolist(), actions.tolist(), strict=True):
            step = self.envs[member].step(action + self._first_action)
            observation, reward, terminated, truncated, info = step
            self._store(member, observation, info)
            rewards.append(float(reward))
            flags.append(TERMINATED if terminated else TRUNCATED if truncated else 0)
        if not math.isfinite(sum(rewards)):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        return np.array(rewards), np.array(flags)

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self._store(member, *self.envs[member].reset())

    def observe(self) -> np.ndarray:
        return self._observations.copy()

    def masks(self) -> np.ndarray:
        masks = [action_mask(*pair) for pair in zip(self.envs, self._infos, strict=True)]
        # A final step often comes without a mask, and nothing is chosen there.
        anything = np.ones(discrete_actions(self.envs[0]).n, dtype=bool)
        return np.stack([anything if mask is None else mask for mask in masks])

    def render(self) -> np.ndarray:
        return np.array(self.envs[0].render())

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _store(self, member: int, observation: Any, info: dict[str, Any]) -> None:
        self._observations[member] = self._convert(observation) if self._convert else observation
        self._infos[member] = info
