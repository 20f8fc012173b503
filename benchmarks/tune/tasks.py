"""The tasks that `tune` is measured on."""

from typing import NamedTuple


class Task(NamedTuple):
    env: str
    learner: str
    group: str
    steps: str = "auto"  # fixed where a variant was found by hand at that length
    by_hand: dict | None = None
    env_args: dict | None = None

    @property
    def judging_seeds(self) -> int:
        return 20 if self.learner == "q" else 8


KNOWN, NONE_KNOWN, HELD_OUT = "something helps", "nothing known to help", "held out"
PACED = {"pace": "step"}

TASKS = {
    "MountainCarContinuous": Task(
        "MountainCarContinuous-v0", "ppo", KNOWN, "60k", {"macro": "0*16+2*16"}
    ),
    "MountainCar": Task("MountainCar-v0", "dqn", KNOWN, "60k", {"macro": "holds:16"}),
    "MiniGrid-Empty-16x16": Task(
        "MiniGrid-Empty-16x16-v0", "ppo", KNOWN, "40k", {"macro": "forward*4+forward*13"}
    ),
    "LunarLander": Task("LunarLander-v3", "ppo", KNOWN, "60k", {"repeat": 4, "settings": PACED}),
    "FrozenLake8x8": Task(
        "FrozenLake8x8-v1", "q", KNOWN, "20k", {"macro": "holds:8"}, {"is_slippery": False}
    ),
    "CliffWalking": Task("CliffWalking-v1", "q", KNOWN, "10k", {"macro": "0,1*11,2"}),
    "Acrobot": Task("Acrobot-v1", "ppo", NONE_KNOWN, "30k"),
    "Taxi": Task("Taxi-v4", "q", NONE_KNOWN),
    "FrozenLake, slippery": Task("FrozenLake-v1", "q", NONE_KNOWN),
    "FlappyBird": Task("FlappyBird-v0", "ppo", NONE_KNOWN, "60k", None, {"use_lidar": False}),
    "CartPole": Task("CartPole-v1", "ppo", NONE_KNOWN),
    "maze": Task("maze", "a2c", "ours"),
    # No rule or constant of `tune` was chosen by looking at these, but for one: the slippery cliff
    # showed that a winner which explores less must be judged by its greedy return.
    "Pendulum": Task("Pendulum-v1", "ppo", HELD_OUT),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", "ppo", HELD_OUT),
    "MiniGrid-LavaGapS6": Task("MiniGrid-LavaGapS6-v0", "ppo", HELD_OUT, "40k"),
    "CliffWalking, slippery": Task(
        "CliffWalkingSlippery-v1", "q", HELD_OUT, env_args={"max_episode_steps": 200}
    ),
}
