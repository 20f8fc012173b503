"""Build a grid version of ViZDoom's my_way_home, at four levels of reward sparsity.

A state is a cell and one of eight headings. Reaching the goal pays 1, and every step costs 0.001.
The sparser the task, the farther the start is from the goal.
"""

import numpy as np

from longstride.envs.worlds import World, one_hot

ACTIONS = ("MOVE_FORWARD", "TURN_LEFT", "TURN_RIGHT")
STEP_REWARD = -0.001

# The headings go clockwise from east. Each is the change in row and column of a step forward.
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

# Each task has a floor plan and a start (row, column, heading). The dense task starts anywhere.
TASKS = {
    "maze": (_ROOMS + _SOUTH_WALL, None),
    "maze-sparse": (_ROOMS + _SOUTH_WALL, (6, 2, EAST)),
    "maze-very-sparse": (_ROOMS + _SOUTH_WALL, (13, 11, WEST)),
    "maze-super-sparse": (_ROOMS + _SOUTH_WING, (17, 1, WEST)),
}


def maze(task: str, max_episode_steps: int) -> World:
    """Build the tables of the maze that `task` names, such as `maze-sparse`."""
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
