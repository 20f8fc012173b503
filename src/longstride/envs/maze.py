"""ViZDoom's my_way_home in miniature, at four levels of reward sparsity."""

import numpy as np

from longstride.envs.worlds import World, one_hot

ACTIONS = ("MOVE_FORWARD", "TURN_LEFT", "TURN_RIGHT")
STEP_REWARD = -0.001

# Clockwise from east, as steps in row and column.
HEADINGS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])
EAST, WEST = 0, 4

_ROOMS = """
#####################
#######...###...#...#
#######.............#
#######...###...#...#
########.#####.###.##
#...###...###...#...#
#...............#...#
#...###...###...#...#
########.#########.##
#######...#######...#
#######...#######.G.#
#######...#######...#
########.############
#######.....#########
"""
_SOUTH_WALL = """
#####################
"""
_SOUTH_WING = """
###########.#########
###########.#########
#...#...##...########
#............########
#...#...##...########
#####################
"""

# Each task's plan and start (row, column, heading). The dense one starts anywhere.
TASKS = {
    "maze": (_ROOMS + _SOUTH_WALL, None),
    "maze-sparse": (_ROOMS + _SOUTH_WALL, (6, 2, EAST)),
    "maze-very-sparse": (_ROOMS + _SOUTH_WALL, (13, 11, WEST)),
    "maze-super-sparse": (_ROOMS + _SOUTH_WING, (17, 1, WEST)),
}


def maze(task: str, max_episode_steps: int) -> World:
    plan, start = TASKS[task]
    grid = np.array([list(row) for row in plan.split()])
    floor = grid != "#"
    sizes = (*grid.shape, len(HEADINGS))
    poses = np.argwhere(np.broadcast_to(floor[..., None], sizes))
    state_of = np.full(sizes, -1)
    state_of[tuple(poses.T)] = np.arange(len(poses))

    rows, columns, headings = poses.T
    ahead = state_of[rows + HEADINGS[headings, 0], columns + HEADINGS[headings, 1], headings]
    forward = np.where(ahead >= 0, ahead, np.arange(len(poses)))
    left, right = (state_of[rows, columns, (headings + turn) % len(HEADINGS)] for turn in (-1, 1))
    next_states = np.stack([forward, left, right], axis=1)

    at_goal = grid[rows, columns] == "G"
    goal_row, goal_column = np.argwhere(grid == "G")[0].tolist()
    return World(
        action_names=ACTIONS,
        next_states=next_states,
        rewards=at_goal[next_states] + STEP_REWARD,
        terminates=at_goal[next_states],
        observations=one_hot(poses, sizes),
        starts=np.flatnonzero(~at_goal) if start is None else np.array([state_of[start]]),
        time_limit=max_episode_steps,
        floor=floor,
        cells=poses[:, :2],
        facing=HEADINGS[headings],
        goal=(goal_row, goal_column),
    )
