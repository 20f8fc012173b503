"""Count how many of MultiRoom's layouts have a path to the goal, in envpool and in MiniGrid itself.

python -m benchmarks.tune.solvable
"""

import numpy as np
from scipy import ndimage

import longstride

TASK, SIDE, LAYOUTS = "MiniGrid-MultiRoom-N4-S5-v0", 25, 300


def is_solvable(picture: np.ndarray) -> bool:
    """Tell from a rendered layout whether the goal can be reached, if every door counts as open.

    Walls, the goal and the agent are recognised by their colours.
    """
    tile = len(picture) // SIDE
    middles = picture[tile // 2 :: tile, tile // 2 :: tile].astype(int)
    red, green, blue = np.moveaxis(middles, 2, 0)
    is_wall = (red == green) & (green == blue) & (red >= 100)
    rooms = ndimage.label(~is_wall)[0]
    goal, agent = (green > 250) & (red < 100), (red > 250) & (green < 100)
    return bool(rooms[goal][0] == rooms[agent][0])


if __name__ == "__main__":
    for name in (f"envpool:{TASK}", TASK):
        env, count = longstride.make_env(name, render_mode="rgb_array"), 0
        for seed in range(LAYOUTS):
            env.reset(seed=seed)
            count += is_solvable(env.render())
        print(f"{name}: {count} of {LAYOUTS}")
