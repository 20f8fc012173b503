"""The macros that the macro paper found: its Tables S4 and S5, and Enduro's from Section 6.2."""

from longstride.envs.registration import DOOMS, MAZES
from longstride.errors import InputError, choose

PREFIX = "published:"

_DENSE = "MOVE_FORWARD,MOVE_FORWARD,TURN_RIGHT"

PUBLISHED = {
    "a2c": {
        "Asteroids": "RIGHT,FIRE,LEFT,NOOP",
        "BeamRider": "FIRE,NOOP,FIRE,FIRE",
        "Breakout": "LEFT,LEFT,NOOP,RIGHT",
        "Enduro": "FIRE,FIRE",
        "KungFuMaster": "DOWNLEFTFIRE,RIGHTFIRE,DOWNLEFTFIRE,DOWNLEFT",
        "MsPacman": "RIGHT,NOOP,RIGHT,NOOP,RIGHT,NOOP",
        "Pong": "LEFT,NOOP,LEFT",
        "Qbert": "NOOP,RIGHT,DOWN,DOWN",
        "Seaquest": "UP,RIGHT,LEFT,NOOP",
    },
    "ppo": {
        "Asteroids": "NOOP,FIRE,FIRE,NOOP,FIRE",
        "BeamRider": "FIRE,FIRE,RIGHT,LEFT",
        "Breakout": "LEFT,NOOP,LEFT,RIGHT",
        "KungFuMaster": "UPLEFTFIRE,DOWN,DOWNLEFTFIRE",
        "MsPacman": "NOOP,DOWN",
        "Pong": "LEFT,RIGHT,LEFT",
        "Qbert": "DOWN,DOWN,RIGHT,DOWN",
        "Seaquest": "UP,FIRE,DOWN,UP",
    },
    # Found on the dense Doom task. The mazes have the same actions.
    "curiosity": dict.fromkeys(DOOMS + MAZES, _DENSE),
}


def published_macro(value: str, env: str) -> str:
    """Return the macro that `published:LEARNER` stands for in an environment."""
    learner = choose("published macro", value.partition(":")[2], PUBLISHED)
    if env not in PUBLISHED[learner]:
        raise InputError(
            f"The paper has no {learner} macro for {env or 'this environment'}. "
            f"It has one for {', '.join(PUBLISHED[learner])}."
        )
    return PUBLISHED[learner][env]
