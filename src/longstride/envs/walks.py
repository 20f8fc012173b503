"""Build the three grid worlds of the paper on switching between exploring and exploiting.

Each has four moves, and an episode terminates when the agent steps off the floor.
"""

import dataclasses

import numpy as np

from longstride.envs.worlds import World, one_hot

ACTIONS = ("UP", "DOWN", "LEFT", "RIGHT")
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_DOWN, _LEFT, _RIGHT = 1, 2, 3
_COLUMNS, _MIDDLE = 11, 5


def cliffwalk(max_episode_steps: int) -> World:
    """Build a grid where only the middle column is safe. Walking off its bottom end pays 1."""
    floor = np.zeros((101, _COLUMNS), dtype=bool)
    floor[:, _MIDDLE] = True
    return _with_reward_at_bottom(_walk(floor, 0, max_episode_steps))


def downwalk(max_episode_steps: int) -> World:
    """Build an open grid where walking off the bottom of the middle column pays 1."""
    return _with_reward_at_bottom(_walk(np.ones((22, _COLUMNS), dtype=bool), 2, max_episode_steps))


def gridworld(max_episode_steps: int) -> World:
    """Build an open grid where every step costs 1."""
    world = _walk(np.ones((22, _COLUMNS), dtype=bool), 11, max_episode_steps)
    return dataclasses.replace(world, rewards=world.rewards - 1)


def _walk(floor: np.ndarray, start_row: int, time_limit: int) -> World:
    """Build a grid without rewards, where an episode starts in the middle column of `start_row`.

    `floor` is true for the cells on which the agent can stand. A move to anywhere else terminates.
    """
    cells = np.argwhere(floor)
    # A move off any edge lands in the extra row or column, since the index -1 wraps round to it.
    state_of = np.full(np.add(floor.shape, 1), -1)
    state_of[tuple(cells.T)] = np.arange(len(cells))
    targets = cells[:, None] + MOVES  # [states, actions, 2]
    reached = state_of[targets[..., 0], targets[..., 1]]
    return World(
        action_names=ACTIONS,
        next_states=np.where(reached < 0, np.arange(len(cells))[:, None], reached),
        rewards=np.zeros(reached.shape),
        terminates=reached < 0,
        observations=one_hot(cells, floor.shape),
        starts=np.array([state_of[start_row, _MIDDLE]]),
        time_limit=time_limit,
        floor=floor,
        cells=cells,
    )


def _with_reward_at_bottom(world: World) -> World:
    """Return the world with a reward of 1 for leaving by the bottom of the middle column.

    The result also has the paper's fixed exploit policy, which goes to the middle column and then
    down.
    """
    rows, columns = world.cells.T
    rewards = world.rewards.copy()
    rewards[(rows == rows.max()) & (columns == _MIDDLE), _DOWN] = 1
    exploit = np.select([columns < _MIDDLE, columns > _MIDDLE], [_RIGHT, _LEFT], _DOWN)
    return dataclasses.replace(world, rewards=rewards, exploit=exploit)
