"""The pickles of spaces and of VecNormalize, whichever gym and NumPy wrote them."""

import io
import pickle
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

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


class _Dropped:
    """Stands in for a space's random generator, whose old forms no longer load."""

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
    """Builds only arrays, spaces and statistics. The spaces can't be sampled from."""
    return _Unpickler(io.BytesIO(content)).load()
