"""Name the built-in environments, and register them as ids like `longstride/MazeSparse-v0`."""

import gymnasium as gym

_SPARSITIES = ("", "-sparse", "-very-sparse", "-super-sparse")
MAZES = tuple(f"maze{sparsity}" for sparsity in _SPARSITIES)
DOOMS = tuple(f"doom{sparsity}" for sparsity in _SPARSITIES)
WALKS = ("cliffwalk", "downwalk", "gridworld")
BUILT_IN = (*MAZES, *DOOMS, *WALKS, "deep-sea")
TIME_LIMITS = dict.fromkeys(MAZES, 300) | dict.fromkeys(WALKS, 1000) | dict.fromkeys(DOOMS, 525)


def gymnasium_id(name: str) -> str:
    """Return the Gymnasium id of a built-in environment: `deep-sea` is `longstride/DeepSea-v0`."""
    return f"longstride/{name.title().replace('-', '')}-v0"


def register() -> None:
    """Register every built-in environment with Gymnasium, so that `gym.make` can make it."""
    for name in BUILT_IN:
        entry_point = "longstride.envs.catalog:make_built_in"
        limit = TIME_LIMITS.get(name)
        gym.register(
            gymnasium_id(name), entry_point, max_episode_steps=limit, kwargs={"name": name}
        )
