"""The tasks on which `tune` is benchmarked.

The held-out ones were chosen before any run on them.
"""

from typing import Any, NamedTuple


class Task(NamedTuple):
    """A benchmark task: an environment, and the arguments with which `tune` is called on it."""

    id: str
    group: str
    steps: str | None = None
    published: float | None = None  # another agent's return. docs/benchmarks.md says whose.
    more: dict[str, Any] = {}  # noqa: RUF012  Further arguments of `tune`.

    @property
    def name(self) -> str:
        words = [self.id.rpartition(":")[2], *(f"{k}={v}" for k, v in self.more.items())]
        return " ".join(words)


def _pendulum_at(hertz: int) -> Task:
    more = {"env_args": {"hertz": hertz}}
    return Task("benchmarks.tune.custom:pendulum", "rates", f"{hertz}k", more=more)


GRID = "envpool:MiniGrid-"
_PUBLISHED_SAC_AT_500K = {
    "PendulumSwingup": 498,
    "CartpoleSwingupSparse": 805,
    "HopperStand": 929,
    "WalkerWalk": 897,
    "BallInCupCatch": 976,
    "CartpoleSwingup": 880,
    "ReacherEasy": 948,
    "CheetahRun": 686,
    "FingerSpin": 880,
}
TASKS = [
    *(Task(f"envpool:{k}-v1", "dm_control", "200k", v) for k, v in _PUBLISHED_SAC_AT_500K.items()),
    Task("maze", "maze"),
    Task("maze", "maze", more={"learner": "a2c"}),
    *map(_pendulum_at, (20, 200, 1000)),
    Task("popgym:popgym-RepeatPreviousEasy-v0", "memory"),
    Task("Hopper-v5", "timed", published=2410, more={"time": "10m"}),
    Task("CartPole-v1", "zoo", published=500),
    Task("Pendulum-v1", "zoo", published=-172),
    Task("MountainCarContinuous-v0", "zoo", published=94.7),
    Task("MountainCar-v0", "zoo", published=-101),
    Task("Acrobot-v1", "zoo", published=-73.5),
    Task("LunarLander-v3", "zoo", "300k", 242),
    Task("LunarLanderContinuous-v3", "zoo", "300k", 271),
    Task(f"{GRID}DoorKey-5x5-v0", "zoo", published=0.96),
    Task(f"{GRID}Unlock-v0", "zoo", published=0.96),
    Task(f"{GRID}KeyCorridorS3R1-v0", "zoo", "300k", 0.95),
    Task(f"{GRID}FourRooms-v0", "zoo", "500k", 0.57),
    Task("envpool:PointMassEasy-v1", "held out", "200k"),
    Task("envpool:FingerTurnEasy-v1", "held out", "200k"),
    Task("popgym:popgym-CountRecallEasy-v0", "held out"),
]
HARD = [  # On these tasks, the RL Zoo's agents score 0 after 10M steps.
    Task("MiniGrid-MultiRoom-N4-S5-v0", "hard", "1M"),
    Task(f"{GRID}MultiRoom-N4-S5-v0", "hard", "1M"),
    Task(f"{GRID}LockedRoom-v0", "hard", "10M"),
    Task(f"{GRID}ObstructedMaze-2Dlh-v0", "hard", "10M"),
]
