"""Share the statistics of a user's own NormalizeObservation between the copies of one trial.

Otherwise each copy that evaluates an agent would start with none, and show it nonsense.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import gymnasium as gym

from longstride.envs.actions import layers

_shared: ContextVar[dict[int, Any] | None] = ContextVar("statistics", default=None)


@contextlib.contextmanager
def sharing_statistics() -> Iterator[None]:
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def with_shared_statistics(env: gym.Env) -> gym.Env:
    if (shared := _shared.get()) is not None:
        for depth, layer in enumerate(layers(env)):
            if isinstance(layer, gym.wrappers.NormalizeObservation):
                layer.obs_rms = shared.setdefault(depth, layer.obs_rms)
    return env
