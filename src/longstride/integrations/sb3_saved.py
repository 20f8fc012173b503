"""Load models that Stable-Baselines3 or sb3-contrib saved, without running code from the file.

A saved model is a zip file that contains pickles, and a pickle can run any code. So the pickles are
read with a restricted unpickler. Files as old as the RL Zoo's agents of 2021 can be loaded.
"""

import base64
import importlib
import io
import json
import pickle
import re
import warnings
import zipfile
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from longstride import plugins
from longstride.errors import InputError, require_extra
from longstride.integrations.sb3_policy import SB3Policy
from longstride.trust import only_own_code

# The package and algorithm that load a model, by the name of a class that its policy derives from.
# A2C also opens the files of PPO and TRPO.
_ALGORITHMS = {
    "MaskableActorCriticPolicy": ("sb3_contrib", "MaskablePPO"),
    "RecurrentActorCriticPolicy": ("sb3_contrib", "RecurrentPPO"),
    "QRDQNPolicy": ("sb3_contrib", "QRDQN"),
    "ActorCriticPolicy": ("stable_baselines3", "A2C"),
    "DQNPolicy": ("stable_baselines3", "DQN"),
}
# These values replace saved attributes that only training needs. Schedules in particular are
# pickled bytecode, which only the version of Python that saved them can run.
_TRAINING_PLACEHOLDERS: dict[str, Any] = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "clip_range": 0.0,
    "clip_range_vf": None,
    "exploration_schedule": None,
    "env": None,  # Otherwise `load` would make the environment, if it is an id.
    "action_noise": None,
    "ep_info_buffer": None,
    "ep_success_buffer": None,
    "_last_lstm_states": None,
    "train_freq": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "rollout_buffer_class": None,
    "rollout_buffer_kwargs": {},
    "buffer_size": 1,
    "optimize_memory_usage": False,
    "seed": None,  # Otherwise `load` would seed the global generators.
}
# The names that any pickle may use, since they only build data.
_PLAIN_DATA = {
    "collections.OrderedDict",
    "functools.partial",  # The function that it wraps has to pass the same check.
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
}
_SPACES = ("Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple")
_CLASSES = {each.__name__: each for each in (VecNormalize, RunningMeanStd)}


def open_model(
    content: bytes, statistics: bytes | None = None, device: str = "cpu", *, trust: bool = False
) -> SB3Policy:
    """Load a policy from the bytes of a file that `model.save` wrote.

    `statistics` is the content of the model's file from `VecNormalize.save`, if it has one. With
    `trust`, the pickles may name any code. SB3's `load` is handed a ready value for each pickle in
    the file, so it unpickles none itself.
    """
    archive = zipfile.ZipFile(io.BytesIO(content))
    data = json.loads(archive.read("data"))
    objects = _TRAINING_PLACEHOLDERS | {
        key: unpickle(base64.b64decode(entry[":serialized:"]), trust)
        for key, entry in data.items()
        if key not in _TRAINING_PLACEHOLDERS and isinstance(entry, dict) and ":serialized:" in entry
    }
    module, name = _algorithm_of(objects["policy_class"])
    _check_weights(archive)
    algorithm = getattr(importlib.import_module(module), name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are probably loading|numpy.core")  # an old file
        model = algorithm.load(io.BytesIO(content), device=device, custom_objects=objects)
    return SB3Policy(model, None if statistics is None else read_statistics(statistics, trust))


def read_statistics(content: bytes, trust: bool) -> VecNormalize:
    """Unpickle the bytes of a file from `VecNormalize.save`, and refuse any other object."""
    if not isinstance(normalizer := unpickle(content, trust), VecNormalize):
        raise pickle.UnpicklingError(f"it holds a {type(normalizer).__name__}")
    return normalizer


def takes_masks(saved: SB3Policy) -> bool:
    """Tell whether a loaded model is a MaskablePPO, and so expects action masks."""
    return type(saved.model).__name__ == "MaskablePPO"


def _check_weights(archive: zipfile.ZipFile) -> None:
    """Raise an InputError if a weights file in a model's archive holds code besides its tensors.

    Torch's files are pickles too, and Stable-Baselines3 2.7 opens them without `weights_only`.
    """
    for name in filter(lambda name: name.endswith(".pth"), archive.namelist()):
        try:
            torch.load(io.BytesIO(archive.read(name)), "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            culprit = re.search(r"GLOBAL (\S+)", str(error))
            raise InputError(
                f"its {name} holds {culprit[1] if culprit else 'code'} among its weights, "
                "which not even --trust allows."
            ) from None


def _algorithm_of(policy_class: type) -> tuple[str, str]:
    """Return the package and the name of the algorithm that can load this class of policy."""
    for base in policy_class.__mro__:
        if base.__name__ in _ALGORITHMS:
            return _ALGORITHMS[base.__name__]
    raise InputError(
        f"its policy is a {policy_class.__name__}. An explorer needs one that chooses among "
        "discrete actions: A2C's, PPO's, DQN's, or sb3-contrib's MaskablePPO's, RecurrentPPO's "
        "or QRDQN's."
    )


class _IgnoredGenerator:
    """A stand-in for a space's random generator, whose old forms no longer load."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """An unpickler that loads only data, spaces, statistics and code that a file may name.

    The rules of `plugins.load` decide which code that is. With `trust`, any name is loaded.
    """

    trust: bool

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if f"{module}.{name}" in _PLAIN_DATA:
            return super().find_class(module, name)
        if module.startswith(("gym.spaces.", "gymnasium.spaces.")) and name in _SPACES:
            return getattr(spaces, name)  # Gymnasium's `__setstate__` also reads old gym's spaces.
        if module.startswith(("numpy.random", "gym.utils.seeding", "gymnasium.utils.seeding")):
            return _IgnoredGenerator
        if module.startswith("stable_baselines3.") and name in _CLASSES:
            return _CLASSES[name]
        if module.startswith("sb3_contrib."):
            require_extra("sb3", "sb3_contrib")
        if self.trust:
            plugins.import_module(module)  # This looks in the current folder too.
            return super().find_class(module, name)
        try:
            return plugins.load(f"{module}:{name}", "class")
        except InputError as error:
            raise pickle.UnpicklingError(
                f"it holds what is no space or statistic. {error}"
            ) from None


def unpickle(content: bytes, trust: bool) -> Any:
    """Unpickle bytes from a saved model, allowing only known safe names unless `trust` is set.

    The random generators of spaces are dropped, so the spaces that are returned can't be sampled.
    """
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.trust = trust
    with only_own_code(trust=trust):
        return unpickler.load()
