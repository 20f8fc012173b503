"""Deep Sea (Osband et al. 2019): only going right at every step pays, and each such step costs."""

import numpy as np

from longstride.envs.worlds import World, one_hot


def deep_sea(size: int, shuffle: bool, shuffle_seed: int) -> World:
    """Build Deep Sea. `shuffle` swaps the two actions in random cells, so repeats don't help."""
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
        time_limit=size + 1,  # never reached
        floor=np.ones((size, size), dtype=bool),
        cells=cells,
    )
