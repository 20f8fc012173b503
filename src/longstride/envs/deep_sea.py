"""Deep Sea (Osband et al. 2019), a test of deep exploration.

The agent starts at the top left of a square grid, and sinks one row at each step while it moves
left or right. Each move to the right costs 0.01 / size, and only an episode that goes right at
every step earns the reward of 1.
"""

import numpy as np

from longstride.envs.worlds import World, one_hot


def deep_sea(size: int, shuffle: bool, shuffle_seed: int) -> World:
    """Build Deep Sea on a grid of `size` by `size` cells.

    With `shuffle`, the two actions are swapped in random cells, chosen by `shuffle_seed`, so that
    repeating one action doesn't solve the task.
    """
    cells = np.argwhere(np.ones((size, size)))
    rows, columns = cells.T[..., None]
    is_swapped = shuffle * np.random.default_rng(shuffle_seed).integers(2, size=(len(cells), 1))
    goes_right = np.arange(2) != is_swapped
    next_columns = np.clip(columns + np.where(goes_right, 1, -1), 0, size - 1)
    return World(
        action_names=("LEFT", "RIGHT"),
        next_states=np.minimum(rows + 1, size - 1) * size + next_columns,
        rewards=goes_right * ((columns == size - 1) - 0.01 / size),
        terminates=np.repeat(rows == size - 1, 2, axis=1),
        observations=one_hot(cells, (size, size)),
        starts=np.array([0]),
        time_limit=size + 1,  # Every episode terminates before this limit.
        floor=np.ones((size, size), dtype=bool),
        cells=cells,
    )
