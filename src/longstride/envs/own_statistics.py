"""Share, freeze, save and load the running statistics of a user's NormalizeObservation wrapper.

These means and variances are part of the trained agent. All copies of the environment in a trial
share them, and they are saved with the weights. Otherwise each copy that is made to evaluate the
agent would start with empty statistics, and give it wrongly scaled observations.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from longstride.envs.actions import layers

_PREFIX = "own_statistics"
_shared: ContextVar[list[RunningMeanStd] | None] = ContextVar("statistics", default=None)
_is_frozen = ContextVar("is_frozen", default=False)


@contextlib.contextmanager
def sharing_statistics() -> Iterator[None]:
    """Within this context, let all new copies of an environment share one set of statistics."""
    token = _shared.set([])
    try:
        yield
    finally:
        _shared.reset(token)


@contextlib.contextmanager
def frozen_statistics() -> Iterator[None]:
    """Within this context, let new environments use the shared statistics but not update them."""
    token = _is_frozen.set(True)
    try:
        yield
    finally:
        _is_frozen.reset(token)


def with_shared_statistics(env: gym.Env) -> gym.Env:
    """Connect the NormalizeObservation wrappers of `env` to the shared statistics, and return it.

    The first copy of an environment supplies the statistics that later copies use. Outside
    `sharing_statistics`, the environment is left unchanged.
    """
    if (shared := _shared.get()) is None:
        return env
    normalizers = [
        each for each in layers(env) if isinstance(each, gym.wrappers.NormalizeObservation)
    ]
    for i, layer in enumerate(normalizers):
        if i < len(shared):
            layer.obs_rms = shared[i]
            layer.update_running_mean &= not _is_frozen.get()
        elif not _is_frozen.get():
            shared.append(layer.obs_rms)
    return env


def own_statistics() -> dict[str, np.ndarray]:
    """Return the mean, variance and count of each shared normaliser, as named arrays to save."""
    return {
        f"{_PREFIX}.{i}.{name}": np.array(getattr(moments, name))
        for i, moments in enumerate(_shared.get() or ())
        for name in ("mean", "var", "count")
    }


def take_statistics(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Load the normalisers' statistics from a checkpoint's arrays, and return the other arrays.

    The loaded statistics replace the shared ones, for copies of the environment that are made
    later.
    """
    rest, shared = dict(arrays), _shared.get()
    assert shared is not None
    shared.clear()
    for key in sorted({name.rpartition(".")[0] for name in arrays if name.startswith(_PREFIX)}):
        shared.append(moments := RunningMeanStd())
        moments.mean, moments.var = rest.pop(f"{key}.mean"), rest.pop(f"{key}.var")
        moments.count = float(rest.pop(f"{key}.count"))
    return rest
