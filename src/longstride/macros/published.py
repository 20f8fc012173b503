"""The macros that the macro paper published, by learner and environment.

They come from its Tables S4 and S5, except Enduro's, which is in its Section 6.2.
"""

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
    # This macro was found on the dense Doom task. The mazes have the same actions.
    "curiosity": dict.fromkeys(DOOMS + MAZES, _DENSE),
}


def published_macro(value: str, env: str) -> str:
    """Return the text of the paper's macro for `env`, where `value` is `published:LEARNER`."""
    learner = choose("published macro", value.partition(":")[2], PUBLISHED)
    if env not in PUBLISHED[learner]:
        raise InputError(
            f"The paper has no {learner} macro for {env or 'this environment'}. "
            f"It has one for {', '.join(PUBLISHED[learner])}."
        )
    return PUBLISHED[learner][env]
