"""The tasks that judge `tune`. The held-out half took no part in designing it."""

from typing import NamedTuple


class Task(NamedTuple):
    id: str
    is_held_out: bool
    zoo: float | None = None  # the return of the RL Baselines3 Zoo's best published agent
    steps: str | None = None  # only where the Zoo needs 500k or more


GRID = "envpool:MiniGrid-"
TASKS = [
    Task("CartPole-v1", False, 500),
    Task("Pendulum-v1", False, -172),
    Task("MountainCarContinuous-v0", False, 94.7),
    Task("MountainCar-v0", False, -101),
    Task("Acrobot-v1", False, -73.5),
    Task(f"{GRID}DoorKey-5x5-v0", False, 0.96),
    Task("LunarLander-v3", True, 242, "300k"),
    Task("LunarLanderContinuous-v3", True, 271, "300k"),
    Task(f"{GRID}Unlock-v0", True, 0.96),
    Task(f"{GRID}KeyCorridorS3R1-v0", True, 0.95, "300k"),
    Task(f"{GRID}FourRooms-v0", True, 0.57, "500k"),
]
HARD = [  # The Zoo's agents score 0 after 10M steps.
    Task("MiniGrid-MultiRoom-N4-S5-v0", False, steps="1M"),
    Task(f"{GRID}MultiRoom-N4-S5-v0", False, steps="1M"),
    Task(f"{GRID}LockedRoom-v0", True, steps="10M"),
    Task(f"{GRID}ObstructedMaze-2Dlh-v0", True, steps="10M"),
]
