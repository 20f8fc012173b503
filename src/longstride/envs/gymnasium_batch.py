"""Step copies of any preprocessed Gymnasium environment as a batch."""

import copy
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from longstride.envs.actions import actions_from_indices, any_has_mask, layers, mask_in, mask_reader
from longstride.envs.batch import TERMINATED, TRUNCATED, Batch
from longstride.envs.categoricals import Categoricals, is_multi_space
from longstride.envs.observation_steps import with_plain_spaces
from longstride.envs.observations import Encoding, encoding
from longstride.envs.raw_rewards import raw_reward_reader


def seed_spaces(env: gym.Env, seed: int) -> None:
    """Seed the environment's spaces, since it may sample from them, as a random opponent does."""
    env.unwrapped.action_space.seed(seed)
    if isinstance(space := getattr(env.unwrapped, "observation_space", None), gym.Space):
        space.seed(seed + 1)


class GymnasiumBatch(Batch):
    """A batch of Gymnasium environments, which are stepped one after another in this process."""

    def __init__(
        self,
        make: Callable[[], gym.Env],
        seeds: list[int],
        raw: bool = False,
        has_masks: bool = False,
    ) -> None:
        """Call `make` once for each seed, and reset each copy with its seed.

        With `raw`, observations are not encoded: they stay as outside trainers see them, in an
        array of objects. With `has_masks`, a step that comes without a mask gets one that allows
        every action.
        """
        self.n_envs = len(seeds)
        self.envs = [with_plain_spaces(env) if raw else env for env in _copies(make, len(seeds))]
        if len({id(env.unwrapped) for env in self.envs}) < self.n_envs:
            raise ValueError("The function must make a new environment each time it is called.")
        self._actions = _discrete_actions(self.envs[0])
        space = self.envs[0].action_space
        self._categoricals = Categoricals(space) if is_multi_space(space) else None
        as_objects = Encoding((), "object", copy.deepcopy)
        shape, dtype, self._convert = (
            as_objects if raw else encoding(self.envs[0].observation_space)
        )
        self._observations = np.zeros((self.n_envs, *shape), dtype=dtype)
        self._infos: list[dict[str, Any]] = [{} for _ in seeds]
        for member, seed in enumerate(seeds):
            seed_spaces(self.envs[member], seed)
            self._store(member, *self.envs[member].reset(seed=seed))
        self._raw_reward_readers = list(filter(None, map(raw_reward_reader, self.envs)))
        self._step_functions = [_without_order_check(env).step for env in self.envs]
        self._mask_readers = [mask_reader(env) for env in self.envs]
        self._has_masks = has_masks
        self._reads_only_info = all(read is mask_in for read in self._mask_readers)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, flags, observations, convert = [], [], self._observations, self._convert
        if self._categoricals is not None:
            env_actions = self._categoricals.actions(actions)
        else:
            env_actions = actions.copy() if self._actions is None else self._actions[actions]
        for member, action in zip(members.tolist(), env_actions, strict=True):
            step = self._step_functions[member]
            observation, reward, terminated, truncated, self._infos[member] = step(action)
            observations[member] = convert(observation) if convert else observation
            rewards.append(float(reward))
            flags.append(TERMINATED if terminated else TRUNCATED if truncated else 0)
        if not math.isfinite(sum(rewards)):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        self._rewards = rewards
        if readers := self._raw_reward_readers:
            member_rewards = zip(members.tolist(), rewards, strict=True)
            rewards = [readers[member].take(reward) for member, reward in member_rewards]
        return np.array(rewards), np.array(flags)

    def for_learning(self, rewards: np.ndarray) -> np.ndarray:
        return np.array(self._rewards)

    def reset(self, members: np.ndarray) -> None:
        for member in members.tolist():
            self._store(member, *self.envs[member].reset())

    def observe(self) -> np.ndarray:
        return self._observations.copy()

    def masks(self) -> np.ndarray | None:
        if not self._has_masks and self._reads_only_info and not any_has_mask(self._infos):
            return None
        masks = [read(info) for read, info in zip(self._mask_readers, self._infos, strict=True)]
        if not self._has_masks and all(mask is None for mask in masks):
            return None
        if (categoricals := self._categoricals) is not None:
            masks = [None if mask is None else categoricals.flat_mask(mask) for mask in masks]
            all_allowed = np.ones(categoricals.n_entries, dtype=bool)
        else:
            assert self._actions is not None
            all_allowed = np.ones(len(self._actions), dtype=bool)
        # A final step often comes without a mask, and nothing is chosen there.
        return np.stack([all_allowed if mask is None else mask for mask in masks])

    def render(self) -> np.ndarray:
        return np.array(self.envs[0].render())

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _store(self, member: int, observation: Any, info: dict[str, Any]) -> None:
        self._observations[member] = self._convert(observation) if self._convert else observation
        self._infos[member] = info


def _copies(make: Callable[[], gym.Env], count: int) -> list[gym.Env]:
    """Make `count` copies of an environment. If a later copy fails, close the rest and say why."""
    envs = [make()]
    try:
        while len(envs) < count:
            envs.append(make())
    except Exception as error:
        for env in envs:
            env.close()
        raise RuntimeError(
            f"Copy {len(envs) + 1} of the environment can't be made ({error}). If its simulator "
            "runs only once in a process, use --set n_envs=1."
        ) from error
    return envs


def _discrete_actions(env: gym.Env) -> np.ndarray | None:
    """Return the action to pass to `env.step` for each index, or None if the space is not Discrete.

    The actions are NumPy integers, as `Discrete.sample` gives. But Gymnasium's own environments get
    Python integers, which they validate in a third of the time.
    """
    if not isinstance(space := env.action_space, gym.spaces.Discrete):
        return None
    actions = actions_from_indices(space, np.arange(space.n))
    is_plain = all(
        type(layer).__module__.startswith("gymnasium.") and not isinstance(layer, gym.ActionWrapper)
        for layer in layers(env)
    )
    return np.array(actions.tolist() if is_plain else list(actions), dtype=object)


def _without_order_check(env: gym.Env) -> gym.Env:
    """Remove the `OrderEnforcing` wrapper, which only costs time: a batch always resets first."""
    if type(env) is gym.wrappers.OrderEnforcing:
        return env.env
    if type(env) is gym.wrappers.TimeLimit:
        env.env = _without_order_check(env.env)
    return env
