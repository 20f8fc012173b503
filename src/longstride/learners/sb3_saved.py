"""Agents that Stable-Baselines3 or sb3-contrib saved, back to the RL Zoo's of 2021."""

import base64
import importlib
import io
import json
import pickle
import warnings
import zipfile
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from longstride.errors import InputError, require_extra
from longstride.learners.sb3 import SavedModel
from longstride.learners.sb3_pickles import unpickle

# By the name of a class that the policy derives from. A2C also opens the files of PPO and TRPO.
_ALGORITHMS = {
    "MaskableActorCriticPolicy": ("sb3_contrib", "MaskablePPO"),
    "RecurrentActorCriticPolicy": ("sb3_contrib", "RecurrentPPO"),
    "QRDQNPolicy": ("sb3_contrib", "QRDQN"),
    "ActorCriticPolicy": ("stable_baselines3", "A2C"),
    "DQNPolicy": ("stable_baselines3", "DQN"),
}
# Playing needs none of these. Schedules are pickled bytecode, which only their own Python can run.
_FOR_TRAINING = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "clip_range": 0.0,
    "clip_range_vf": None,
    "exploration_schedule": None,
    "buffer_size": 1,
    "optimize_memory_usage": False,
    "seed": None,  # which `load` would give to the global generators
}


def open_model(content: bytes, statistics: bytes | None = None, device: str = "cpu") -> SavedModel:
    """A file of `model.save`, and one of `VecNormalize.save`.

    The model holds pickles, so this runs whatever code its author put there.
    """
    data = json.loads(zipfile.ZipFile(io.BytesIO(content)).read("data"))
    module, name = _algorithm_of(data["policy_class"])
    old_spaces = {
        key: unpickle(_pickled(data[key]))
        for key in ("observation_space", "action_space")
        if "'gym.spaces." in data[key][":type:"]
    }
    algorithm = getattr(importlib.import_module(module), name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are probably loading|numpy.core")  # an old file
        model = algorithm.load(
            io.BytesIO(content), device=device, custom_objects=_FOR_TRAINING | old_spaces
        )
    saved = SavedModel(model)
    if name == "RecurrentPPO":
        from longstride.learners.sb3_contrib import RecurrentModel

        saved = RecurrentModel(model)
    saved.normalizer = None if statistics is None else read_statistics(statistics)
    return saved


def read_statistics(content: bytes) -> VecNormalize:
    if not isinstance(normalizer := unpickle(content), VecNormalize):
        raise pickle.UnpicklingError(f"it holds a {type(normalizer).__name__}")
    return normalizer


def takes_masks(saved: SavedModel) -> bool:
    return type(saved.model).__name__ == "MaskablePPO"


def saw_normalized_observations(saved: SavedModel) -> bool | None:
    """In training. None for DQN and QRDQN, whose files don't tell."""
    if not saved.is_stochastic:
        return None
    original, seen = saved.model._last_original_obs, saved.model._last_obs
    if original is None or seen is None:
        return False
    pairs = [(original[k], seen[k]) for k in seen] if isinstance(seen, dict) else [(original, seen)]
    return any(a.shape == b.shape and not np.array_equal(a, b) for a, b in pairs)


def _algorithm_of(policy_class: dict[str, Any]) -> tuple[str, str]:
    try:
        kind = pickle.loads(_pickled(policy_class))
    except ModuleNotFoundError as error:
        if error.name == "sb3_contrib":
            require_extra("sb3", "sb3_contrib")
        raise
    for each in kind.__mro__:
        if each.__name__ in _ALGORITHMS:
            return _ALGORITHMS[each.__name__]
    raise InputError(
        f"its policy is a {kind.__name__}. An explorer needs one that chooses among discrete "
        "actions: A2C's, PPO's, DQN's, or sb3-contrib's MaskablePPO's, RecurrentPPO's or QRDQN's."
    )


def _pickled(entry: dict[str, Any]) -> bytes:
    return base64.b64decode(entry[":serialized:"])
