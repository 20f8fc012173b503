"""The statistics of a user's own NormalizeObservation, which are part of the agent.

A trial's copies of the environment share them, and they are saved with the weights. Otherwise each
copy that plays an agent would start with none, and show it nonsense.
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
    token = _shared.set([])
    try:
        yield
    finally:
        _shared.reset(token)


@contextlib.contextmanager
def frozen_statistics() -> Iterator[None]:
    """Copies that are made meanwhile use the statistics, and don't add to them."""
    token = _is_frozen.set(True)
    try:
        yield
    finally:
        _is_frozen.reset(token)


def with_shared_statistics(env: gym.Env) -> gym.Env:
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
    return {
        f"{_PREFIX}.{i}.{name}": np.array(getattr(moments, name))
        for i, moments in enumerate(_shared.get() or ())
        for name in ("mean", "var", "count")
    }


def take_statistics(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Share the statistics that are among `arrays` from now on, and return the other arrays."""
    rest, shared = dict(arrays), _shared.get()
    assert shared is not None
    shared.clear()
    for key in sorted({name.rpartition(".")[0] for name in arrays if name.startswith(_PREFIX)}):
        shared.append(moments := RunningMeanStd())
        moments.mean, moments.var = rest.pop(f"{key}.mean"), rest.pop(f"{key}.var")
        moments.count = float(rest.pop(f"{key}.count"))
    return rest
