"""Open agents that Stable-Baselines3 or sb3-contrib saved, back to the RL Zoo's of 2021."""

import base64
import importlib
import io
import json
import pickle
import warnings
import zipfile
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from longstride.errors import InputError, require_extra
from longstride.integrations.sb3_policy import SB3Policy, has_q_values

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
_PLAIN_DATA = {
    "collections.OrderedDict",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
}
_SPACES = ("Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple")
_CLASSES = {each.__name__: each for each in (VecNormalize, RunningMeanStd)}


def open_model(content: bytes, statistics: bytes | None = None, device: str = "cpu") -> SB3Policy:
    """Load a policy from a file of `model.save` and, if given, one of `VecNormalize.save`.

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
    return SB3Policy(model, None if statistics is None else read_statistics(statistics))


def read_statistics(content: bytes) -> VecNormalize:
    if not isinstance(normalizer := unpickle(content), VecNormalize):
        raise pickle.UnpicklingError(f"it holds a {type(normalizer).__name__}")
    return normalizer


def takes_masks(saved: SB3Policy) -> bool:
    return type(saved.model).__name__ == "MaskablePPO"


def saw_normalized_observations(saved: SB3Policy) -> bool | None:
    """Tell whether a model trained on normalised observations.

    Return None for DQN and QRDQN, whose files don't tell.
    """
    if has_q_values(saved.model.policy):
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


class _Dropped:
    """A stand-in for a space's random generator, whose old forms no longer load."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if f"{module}.{name}" in _PLAIN_DATA:
            return super().find_class(module, name)
        if module.startswith(("gym.spaces.", "gymnasium.spaces.")) and name in _SPACES:
            return getattr(spaces, name)  # whose __setstate__ knows gym's attributes
        if module.startswith(("numpy.random", "gym.utils.seeding", "gymnasium.utils.seeding")):
            return _Dropped
        if module.startswith("stable_baselines3.") and name in _CLASSES:
            return _CLASSES[name]
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which is no space or statistic")


def unpickle(content: bytes) -> Any:
    """Unpickle only arrays, spaces and statistics. The spaces can't be sampled from."""
    return _Unpickler(io.BytesIO(content)).load()
