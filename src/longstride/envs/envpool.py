"""Run envpool's tasks, singly or in a batch, so that they behave as their Gymnasium twins do."""

import dataclasses
import enum
import importlib.util
import math
import operator
import string
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs import atari
from longstride.envs.batch import TERMINATED, TRUNCATED, Batch, Layout
from longstride.envs.observation_steps import (
    ObservationSteps,
    observation_converter,
    preprocess_observations,
    preprocess_part,
)
from longstride.envs.observations import ObservationPart, encoding, holds_bytes, is_text, parts_of
from longstride.envs.preprocessing import Preprocessing
from longstride.errors import InputError, choose, require_extra

PREFIX = "envpool:"

_RESERVED_ARGUMENTS = ("num_envs", "batch_size", "num_threads", "seed", "env_seed")
# In these families the time limit only ends an episode. In MiniGrid it also affects the reward.
_PLAINLY_LIMITED = ("classic_control", "box2d", "toy_text", "mujoco.gym")
_OUTCOME = ("reward", "done", "trunc", "elapsed_step")
_NO_LIMIT = 2**31 - 1

# A function from envpool's observations of a whole batch to the array that a learner sees.
Encode = Callable[[Any], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Task:
    """A factory for one envpool id. Calling it makes one copy as a Gymnasium environment."""

    id: str

    def __call__(
        self, render_mode: str | None = None, max_episode_steps: int | None = None, **args: Any
    ) -> "EnvpoolEnv":
        if reserved := [key for key in args if key in _RESERVED_ARGUMENTS]:
            raise InputError(
                f"Longstride sets envpool's {reserved[0]} itself. See n_envs and --seed."
            )
        kind = {"minigrid": MiniGridEnv, "atari": AtariEnv}.get(_family(self.id), EnvpoolEnv)
        return kind(self.id, args, max_episode_steps, render_mode)


def find_task(name: str) -> Task:
    """Return the factory of the envpool task with this name, ignoring case and punctuation."""
    require_extra("envpool", "envpool")
    import envpool

    return Task(choose("envpool environment", name.strip(), envpool.list_all_envs()))


class NativePool:
    """An envpool pool with one copy of a task for each seed, any subset of which can be stepped.

    A new pool is already reset. envpool itself resets a finished copy on its next step, and ignores
    that step's action, so the caller must reset a finished copy before stepping it again. Steps use
    envpool's private `_send` and `_recv`, since its public `step` doubles the time by packing
    dictionaries.
    """

    def __init__(self, env: "EnvpoolEnv", seeds: list[int], threads: int = 1) -> None:
        import envpool

        self._limit = env.max_episode_steps or _NO_LIMIT
        with warnings.catch_warnings(action="ignore"):  # It warns of float64 bounds in a Box.
            self._pool: Any = envpool.make_gymnasium(
                env.task,
                num_envs=len(seeds),
                num_threads=min(threads, len(seeds)),
                env_seed=[seed % 2**31 for seed in seeds],
                render_mode=env.render_mode,
                **env.config,
            )
            self._pool.async_reset()
            state = self._pool._recv()
            # These are all members' observations, nested as the space is. They share their memory
            # with `state`, so `_receive` updates them in place.
            self.observations, _ = self._pool._to(state, True, True)
        keys = self._pool._state_keys
        self._observation_buffers = [
            (i, state[i]) for i, key in enumerate(keys) if key.startswith("obs")
        ]
        self._outcome = operator.itemgetter(*map(keys.index, _OUTCOME))
        self._action_type = list(self._pool.spec.action_array_spec.values())[-1].dtype

    def reset(self, members: np.ndarray) -> None:
        self._pool._reset(members.astype(np.int32))
        self._receive(members)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step the copies with the indices `members`, and return their rewards and end flags."""
        ids = members.astype(np.int32)
        self._pool._send([ids, ids, actions.astype(self._action_type)])
        rewards, done, truncated, steps = self._outcome(self._receive(members))
        flags = (done | (steps >= self._limit)) * TRUNCATED
        flags[done > truncated] = TERMINATED  # where an episode is done but not truncated
        return rewards.astype(np.float64), flags

    def render(self) -> np.ndarray:
        return self._pool.render()[0]

    def _receive(self, members: np.ndarray) -> list[np.ndarray]:
        """Wait for envpool's results, store the members' observations, and return the results."""
        state = self._pool._recv()
        for index, buffer in self._observation_buffers:
            buffer[members] = state[index]
        return state


class EnvpoolEnv(gym.Env):
    """One copy of an envpool task as a Gymnasium environment.

    The check of the first steps, the user's wrappers and Stable-Baselines3 all need this form.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    _ONLY_MEMBER = np.zeros(1, np.int32)

    def __init__(
        self, task: str, args: Mapping[str, Any], limit: int | None, render_mode: str | None
    ) -> None:
        import envpool

        self.task, self.config, self.render_mode = task, dict(args), render_mode
        with warnings.catch_warnings(action="ignore"):
            spec = envpool.make_spec(task, **args)
            self.action_space = spec.gymnasium_action_space
            self.observation_space = _with_fixed_bounds(spec.gymnasium_observation_space)
        if spec.config.max_num_players > 1:
            raise InputError(f"{PREFIX}{task} has several players, and Longstride trains one.")
        if isinstance(self.action_space, spaces.Dict):
            raise InputError(f"{PREFIX}{task} has a Dict of actions, which Longstride can't play.")
        default_limit = spec.config.max_episode_steps
        self.max_episode_steps = limit or (default_limit if default_limit < _NO_LIMIT else None)
        if self.max_episode_steps and _family(task) in _PLAINLY_LIMITED:
            # envpool reports any ending on its last step as a truncation, even a termination. So
            # its limit is set one step later, and `NativePool` applies the real limit.
            self.config["max_episode_steps"] = min(self.max_episode_steps + 1, _NO_LIMIT)
        self._pool: NativePool | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._pool is None:  # A pool can be seeded only when it is made.
            drawn = int(self.np_random.integers(2**31))
            self._pool = NativePool(self, [drawn if seed is None else seed])
        else:
            self._pool.reset(self._ONLY_MEMBER)
        return self.observation(self._pool.observations, 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        assert self._pool is not None
        [reward], [flags] = self._pool.step(self._ONLY_MEMBER, np.asarray(action)[None])
        ended = bool(flags & TERMINATED), bool(flags & TRUNCATED)
        return self.observation(self._pool.observations, 0), float(reward), *ended, {}

    def observation(self, observations: Any, member: int) -> Any:
        """Return a copy of one member's observation from envpool's batch of observations."""
        return _row(observations, member)

    def render(self) -> Any:
        assert self._pool is not None
        return self._pool.render()

    def close(self) -> None:
        self._pool = None  # Dropping the pool ends its threads.


class MiniGridEnv(EnvpoolEnv):
    """A MiniGrid task with named actions, whose mission is text instead of bytes."""

    Actions = enum.IntEnum("Actions", "left right forward pickup drop toggle done", start=0)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.observation_space, spaces.Dict)
        [length] = self.observation_space["mission"].shape or ()
        self.observation_space["mission"] = spaces.Text(length, charset=string.printable)

    def observation(self, observations: Any, member: int) -> Any:
        observation = _row(observations, member)
        return observation | {
            "mission": observation["mission"].tobytes().partition(b"\0")[0].decode()
        }


class AtariEnv(EnvpoolEnv):
    """An envpool Atari game, which can also name its actions."""

    def get_action_meanings(self) -> tuple[str, ...]:
        """Return the action names, which only ale-py knows, or none if it is not installed."""
        has_ale = importlib.util.find_spec("ale_py") is not None
        if not (game := has_ale and atari.find_game(self.task.rpartition("-v")[0])):
            return ()
        args = atari.AtariArgs(full_action_space=self.config.get("full_action_space", False))
        return atari.layout_of(game, args).action_names


def _family(task: str) -> str:
    """Return the name of the envpool subpackage that defines the task."""
    from envpool.registration import registry

    return registry.specs[task][0].removeprefix("envpool.")


def _row(observations: Any, member: int) -> Any:
    """Return a copy of one member's row from an array, or from a nested dict of arrays."""
    if isinstance(observations, Mapping):
        return {key: _row(each, member) for key, each in observations.items()}
    return observations[member].copy()


def _with_fixed_bounds(space: spaces.Space) -> spaces.Space:
    """Return the space with infinite bounds on each Box that envpool means to be unbounded.

    envpool wrongly gives such a Box the smallest positive float as its lower bound.
    """
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_fixed_bounds(each)) for key, each in space.items()])
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f":
        return space
    is_unbounded = (space.low == np.finfo(space.low.dtype).tiny).all()
    return spaces.Box(-np.inf, np.inf, space.shape, space.low.dtype.type) if is_unbounded else space


class EnvpoolBatch(Batch):
    """A batch whose copies all run in one envpool pool, with the preprocessing applied to them."""

    def __init__(
        self,
        env: EnvpoolEnv,
        preprocessing: Preprocessing,
        layout: Layout,
        seeds: list[int],
        threads: int,
    ) -> None:
        self.n_envs = len(seeds)
        codebook, observation_steps = preprocessing.codebook, preprocessing.observations
        self._actions = np.array(codebook.arrays(env.action_space)) if codebook else None
        self._categoricals = layout.categoricals
        vectorised = _vectorised_encoder(env, observation_steps, layout)
        self._encode = vectorised or _looping_encoder(env, observation_steps, self.n_envs)
        self._pool = NativePool(env, seeds, threads)

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._categoricals is not None:
            env_actions = self._categoricals.actions(actions)
        else:
            env_actions = actions if self._actions is None else self._actions[actions]
        rewards, flags = self._pool.step(members, env_actions)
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
        vars(self).pop("_pool", None)  # Dropping the pool ends its threads.


def _vectorised_encoder(
    env: EnvpoolEnv, observation_steps: ObservationSteps, layout: Layout
) -> Encode | None:
    """Return an encoder that converts the whole batch at once, or None if that can't be done.

    The learner must see a vector, and each part of it must be a Box or a Discrete.
    """
    parts = [part for part in parts_of(env.observation_space) if not is_text(part.space)]
    is_simple = all(isinstance(part.space, spaces.Box | spaces.Discrete) for part in parts)
    if layout.image_side or not is_simple:
        return None
    columns = [(part, _part_encoder(part, observation_steps)) for part in parts]

    def encode(observations: Any) -> np.ndarray:
        blocks = [convert(part.of(observations)) for part, convert in columns]
        return np.concatenate(blocks, axis=1, dtype=layout.dtype)

    return encode


def _part_encoder(part: ObservationPart, observation_steps: ObservationSteps) -> Encode:
    """Return a function that encodes a batch of one part's values as [members, features]."""
    if isinstance(part.space, spaces.Discrete):
        states = part.space.start + np.arange(part.space.n)
        return lambda values: values[:, None] == states
    space, convert = preprocess_part(part, observation_steps)
    if holds_bytes(space):
        return lambda values: values.reshape(len(values), -1) * (1 / 255)
    return lambda values: convert(values).reshape(len(values), -1)


def _looping_encoder(env: EnvpoolEnv, observation_steps: ObservationSteps, n_envs: int) -> Encode:
    """Return an encoder that converts each member's observation in turn, which suits any space."""
    wrapped = preprocess_observations(env, observation_steps)
    shape, dtype, to_array = encoding(wrapped.observation_space)
    convert = observation_converter(wrapped)

    def encode(observations: Any) -> np.ndarray:
        encoded = np.empty((n_envs, *shape), dtype)
        for member in range(n_envs):
            value = convert(env.observation(observations, member))
            encoded[member] = to_array(value) if to_array else value
        return encoded

    return encode
