"""Run the small built-in environments, which are called worlds.

A world is a deterministic grid task that is stored as tables, so one look-up steps a whole batch.
`maze.py`, `walks.py` and `deep_sea.py` build the tables.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from longstride.envs.batch import TERMINATED, TRUNCATED, Batch, Layout

_WALL, _FLOOR, _GOAL, _AGENT = (52, 58, 70), (240, 238, 232), (0, 158, 115), (213, 94, 0)
_CELL_PIXELS = 16


@dataclass(frozen=True, eq=False)
class World:
    """A deterministic grid task, given by its tables of transitions, rewards and observations."""

    action_names: tuple[str, ...]
    next_states: np.ndarray  # [states, actions]
    rewards: np.ndarray  # [states, actions]
    terminates: np.ndarray  # [states, actions]
    observations: np.ndarray  # [states, features]
    starts: np.ndarray  # the states in which an episode can begin, all equally likely
    time_limit: int
    floor: np.ndarray  # [rows, columns], true where the agent can stand
    cells: np.ndarray  # [states, 2], each state's row and column
    facing: np.ndarray | None = None  # [states, 2], the agent's heading as a row and column step
    goal: tuple[int, int] | None = None  # the goal's row and column
    exploit: np.ndarray | None = None  # [states], the actions of a good, fixed policy

    @property
    def layout(self) -> Layout:
        return Layout(
            n_actions=len(self.action_names),
            action_names=self.action_names,
            shape=self.observations.shape[1:],
            finite=True,
            most_nonzero=int(np.count_nonzero(self.observations, axis=1).max()),
            has_goal=self.goal is not None,
        )

    def sum_by_cell(self, by_state: np.ndarray) -> np.ndarray:
        """Sum per-state values over the states of each cell, giving an array [rows, columns]."""
        totals = np.zeros(self.floor.shape)
        np.add.at(totals, tuple(self.cells.T), by_state)
        return totals

    def draw(self, state: int) -> np.ndarray:
        """Return an RGB picture of the world from above, with the agent in the given state."""
        plan = np.where(self.floor[..., None], _FLOOR, _WALL).astype(np.uint8)
        if self.goal is not None:
            plan[self.goal] = _GOAL
        picture = plan.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)
        pixels = (np.moveaxis(np.indices(picture.shape[:2]), 0, -1) + 0.5) / _CELL_PIXELS
        offsets = pixels - self.cells[state] - 0.5
        picture[np.linalg.norm(offsets, axis=-1) < 0.45] = _AGENT
        if self.facing is not None:
            nose = 0.25 * self.facing[state] / np.linalg.norm(self.facing[state])
            picture[np.linalg.norm(offsets - nose, axis=-1) < 0.16] = _FLOOR
        return picture


def one_hot(coordinates: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """Encode each column of `coordinates` as a one-hot vector, and join them side by side."""
    parts = [np.eye(size, dtype=np.float32)[coordinates[:, i]] for i, size in enumerate(sizes)]
    return np.concatenate(parts, axis=1)


class WorldBatch(Batch):
    """A batch of copies of a small world, which are all stepped by one table look-up."""

    def __init__(self, world: World, seeds: list[int]) -> None:
        self.n_envs = len(seeds)
        self.world = world
        self.states = np.zeros(self.n_envs, dtype=np.int64)
        self._steps_left = np.zeros(self.n_envs, dtype=np.int64)
        self._flags = world.terminates * TERMINATED
        self._rng = np.random.default_rng(seeds)
        self.reset(np.arange(self.n_envs))

    def step(self, members: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        entries = self.states[members] * len(self.world.action_names) + actions
        self.states[members] = self.world.next_states.take(entries)
        self._steps_left[members] = steps_left = self._steps_left[members] - 1
        flags = self._flags.take(entries)
        if np.count_nonzero(steps_left) < len(members):
            flags[steps_left == 0] |= TRUNCATED
        return self.world.rewards.take(entries), flags

    def reset(self, members: np.ndarray) -> None:
        draws = self._rng.random(len(members)) * len(self.world.starts)
        self.states[members] = self.world.starts[draws.astype(np.int64)]
        self._steps_left[members] = self.world.time_limit

    def observe(self) -> np.ndarray:
        return self.world.observations.take(self.states, axis=0)

    def render(self) -> np.ndarray:
        return self.world.draw(self.states[0])


class WorldEnv(gym.Env):
    """One copy of a small world as a Gymnasium environment.

    It keeps its tables as Python lists, which are faster than arrays for a single copy.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, world: World, render_mode: str | None = None) -> None:
        self.world = world
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(len(world.action_names))
        self.observation_space = gym.spaces.Box(0, 1, world.observations.shape[1:], np.float32)
        columns = world.next_states.tolist(), world.rewards.tolist(), world.terminates.tolist()
        self._table = [list(zip(*row, strict=True)) for row in zip(*columns, strict=True)]
        self.state = self._steps = 0

    def get_action_meanings(self) -> list[str]:
        return list(self.world.action_names)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.world.starts[self.np_random.integers(len(self.world.starts))])
        self._steps = 0
        return self.world.observations[self.state].copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state, reward, terminated = self._table[self.state][action]
        self._steps += 1
        truncated = self._steps >= self.world.time_limit
        return self.world.observations[self.state].copy(), reward, terminated, truncated, {}

    def render(self) -> Any:
        return self.world.draw(self.state) if self.render_mode else None
