"""Store an environment's spaces as JSON data, so that its agents can be loaded without its code."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longstride.envs.codebook import stand_in_codebook
from longstride.envs.environment import Environment
from longstride.envs.maker import Maker
from longstride.envs.notes import Spaces
from longstride.envs.observations import is_text
from longstride.envs.preprocessing import Preprocessing
from longstride.envs.users import layout_of


class _SpacesOnlyEnv(gym.Env):
    """A stand-in environment that has only stored spaces and action names, and can't be stepped."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.observation_space = _space_from_json(stored["observations"])
        self.action_space = _space_from_json(stored["actions"])
        self._names = stored["action_names"]

    def get_action_meanings(self) -> list[str]:
        return self._names


def stored_spaces(env: Environment) -> dict[str, Any] | None:
    """Return a user's environment's spaces, action names and use of masks, as JSON data.

    The result is None for a built-in environment without wrappers, or if a space is of a kind that
    can't be stored.
    """
    if env.spaces is None:
        return None
    try:
        both = {
            "observations": _space_to_json(env.spaces.observations),
            "actions": _space_to_json(env.spaces.actions),
        }
    except TypeError:
        return None
    return both | {"action_names": env.layout.action_names, "has_masks": env.layout.has_masks}


def environment_from_spaces(
    name: str, stored: Mapping[str, Any], preprocessing: Preprocessing
) -> Environment:
    """Rebuild an `Environment` from the output of `stored_spaces`, without the user's code.

    The result can't be stepped, but has all that a trainer needs to build its networks.
    """
    raw = _SpacesOnlyEnv(stored)
    codebook = preprocessing.codebook
    if keeps_space := codebook is None and not isinstance(raw.action_space, spaces.Discrete):
        codebook = stand_in_codebook(raw.action_space)
    coded = Preprocessing(codebook=codebook).apply(raw)
    env = Environment(
        name,
        "gymnasium",
        {},
        layout_of(coded, preprocessing.observations, stored["has_masks"]),
        maker=Maker(_SpacesOnlyEnv, {"stored": stored}),
        preprocessing=Preprocessing((), codebook, preprocessing.observations),
        spaces=Spaces(raw.observation_space, raw.action_space),
    )
    if not keeps_space:
        return env
    return env.categorical() if env.has_multi_actions else env.continuous()


def as_stored(space: gym.Space) -> gym.Space:
    """Return a space as it would be after saving and loading, to compare it with a loaded space.

    A space that can't be stored is returned unchanged.
    """
    try:
        return _space_from_json(_space_to_json(space))
    except TypeError:
        return space


def _space_to_json(space: gym.Space) -> dict[str, Any]:
    """Convert a space to JSON data, or raise a TypeError if it is of an unknown kind."""
    if is_text(space):
        return {"kind": "Text"}
    match space:
        case spaces.Dict():
            return {
                "kind": "Dict",
                "parts": [[key, _space_to_json(each)] for key, each in space.items()],
            }
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [_space_to_json(each) for each in space]}
        case spaces.Discrete():
            stored = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
            return stored | ({} if space.dtype == np.int64 else {"dtype": str(space.dtype)})
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
                "dtype": str(space.dtype),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": space.shape}
        case spaces.Box():
            # The bounds are text, since JSON has no infinity. If all dimensions have the same
            # bound, it is stored once. Adding 0 turns booleans into integers.
            ends = (each.ravel() + 0 for each in (space.low, space.high))
            bounds = [list(map(str, each[:1] if len(set(each)) == 1 else each)) for each in ends]
            return {
                "kind": "Box",
                "shape": space.shape,
                "dtype": str(space.dtype),
                "bounds": bounds,
            }
    raise TypeError(space)


def _space_from_json(stored: Mapping[str, Any]) -> gym.Space:
    """Rebuild a space from its JSON data."""
    match stored["kind"]:
        case "Text":
            return spaces.Text(1)
        case "Dict":
            return spaces.Dict([(key, _space_from_json(each)) for key, each in stored["parts"]])
        case "Tuple":
            return spaces.Tuple(map(_space_from_json, stored["parts"]))
        case "Discrete":
            # Older versions of Gymnasium take no dtype.
            typed = {"dtype": stored["dtype"]} if "dtype" in stored else {}
            return spaces.Discrete(stored["n"], start=stored["start"], **typed)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(
                stored["n"], stored.get("dtype", "int64"), start=stored["start"]
            )
        case "MultiBinary":
            sides = stored["shape"]
            return spaces.MultiBinary(sides[0] if len(sides) == 1 else sides)
    dtype, shape = np.dtype(stored["dtype"]), tuple(stored["shape"])
    number = float if dtype.kind == "f" else int
    low, high = (np.array([*map(number, each)], dtype) for each in stored["bounds"])
    return spaces.Box(np.resize(low, shape), np.resize(high, shape), shape, dtype.type)
