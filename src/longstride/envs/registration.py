"""The built-in environments under Gymnasium ids, such as `longstride/MazeSparse-v0`."""

import gymnasium as gym

_SPARSITIES = ("", "-sparse", "-very-sparse", "-super-sparse")
MAZES = tuple(f"maze{sparsity}" for sparsity in _SPARSITIES)
DOOMS = tuple(f"doom{sparsity}" for sparsity in _SPARSITIES)
BUILT_IN = (*MAZES, *DOOMS, "cliffwalk", "downwalk", "gridworld", "deep-sea")


def gymnasium_id(name: str) -> str:
    return f"longstride/{name.title().replace('-', '')}-v0"


def register() -> None:
    for name in BUILT_IN:
        entry_point = "longstride.envs.catalog:make_built_in"
        gym.register(gymnasium_id(name), entry_point, kwargs={"name": name})
