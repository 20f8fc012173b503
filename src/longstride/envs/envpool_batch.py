"""envpool on the batch protocol: one pool, whose observations are prepared all at once."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs.actions import layers
from longstride.envs.batch import Batch, Layout
from longstride.envs.envpool_env import EnvpoolEnv, Pool
from longstride.envs.observations import encoding
from longstride.envs.parts import Part, holds_bytes, is_text, parts_of
from longstride.envs.preparation import Preparation
from longstride.envs.treatment import Treatment, treated, treated_part

Encode = Callable[[Any], np.ndarray]  # every member's observation, as envpool gives them


class EnvpoolBatch(Batch):
    def __init__(
        self,
        env: EnvpoolEnv,
        preparation: Preparation,
        layout: Layout,
        seeds: list[int],
        threads: int,
    ) -> None:
        self.n_envs = len(seeds)
        codebook, treatment = preparation.codebook, preparation.observations
        self._actions = np.array(codebook.arrays(env.action_space)) if codebook else None
        self._encode = _at_once(env, treatment, layout) or _one_by_one(env, treatment, self.n_envs)
        self._pool = Pool(env, seeds, threads)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        played = actions if self._actions is None else self._actions[actions]
        rewards, flags = self._pool.step(members, played)
        if not math.isfinite(rewards.sum()):
            raise FloatingPointError("The environment gave a reward that is NaN or infinite.")
        return rewards, flags

    def reset(self, members: np.ndarray) -> None:
        self._pool.reset(members)

    def observe(self) -> np.ndarray:
        return self._encode(self._pool.observations)

    def render(self) -> np.ndarray:
        return self._pool.render()

    def close(self) -> None:
        vars(self).pop("_pool", None)  # which ends its threads


def _at_once(env: EnvpoolEnv, treatment: Treatment, layout: Layout) -> Encode | None:
    """Where the learner sees a vector, and each part of it is a Box or a Discrete."""
    parts = [part for part in parts_of(env.observation_space) if not is_text(part.space)]
    is_simple = all(isinstance(part.space, spaces.Box | spaces.Discrete) for part in parts)
    if layout.image_side or not is_simple:
        return None
    columns = [(part, _columns(part, treatment)) for part in parts]

    def encode(observations: Any) -> np.ndarray:
        blocks = [convert(part.of(observations)) for part, convert in columns]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    return encode


def _columns(part: Part, treatment: Treatment) -> Encode:
    if isinstance(part.space, spaces.Discrete):
        states = part.space.start + np.arange(part.space.n)
        return lambda values: values[:, None] == states
    space, convert = treated_part(part, treatment)
    if holds_bytes(space):
        return lambda values: values.reshape(len(values), -1) * (1 / 255)
    return lambda values: convert(values).reshape(len(values), -1)


def _one_by_one(env: EnvpoolEnv, treatment: Treatment, n_envs: int) -> Encode:
    made = treated(env, treatment)
    shape, dtype, last = encoding(made.observation_space)
    steps = [each.observation for each in layers(made) if isinstance(each, gym.ObservationWrapper)]

    def encode(observations: Any) -> np.ndarray:
        encoded = np.empty((n_envs, *shape), dtype)
        for member in range(n_envs):
            value = env.observation(observations, member)
            for step in reversed(steps):
                value = step(value)
            encoded[member] = last(value) if last else value
        return encoded

    return encode
