"""An environment as data that a worker can open."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym

from longstride.envs.atari import AtariArgs, AtariBatch
from longstride.envs.batch import Batch, Layout
from longstride.envs.doom import DoomArgs, DoomBatch
from longstride.envs.gymnasium_batch import GymnasiumBatch
from longstride.envs.worlds import World, WorldBatch


@dataclass(frozen=True, eq=False)
class Environment:
    name: str
    family: Literal["world", "atari", "doom", "gymnasium"]
    args: Mapping[str, Any]
    layout: Layout
    source: Mapping[str, str] = field(default_factory=dict)  # digests of the user's code
    world: World | None = None
    make: Callable[..., gym.Env] | None = None

    def describe(self) -> dict[str, Any]:
        """All that decides how the environment behaves."""
        return {"name": self.name, "args": dict(self.args), "source": dict(self.source)}

    def open(
        self, seeds: list[int], *, threads: int = 1, render: bool = False, raw: bool = False
    ) -> Batch:
        if self.world is not None:
            return WorldBatch(self.world, seeds)
        if self.make is not None:
            make = functools.partial(self.make, render_mode="rgb_array") if render else self.make
            return GymnasiumBatch(make, seeds, raw)
        if self.family == "doom":
            return DoomBatch(self.name, DoomArgs(**self.args), seeds, render)
        return AtariBatch(self.name, AtariArgs(**self.args), seeds, threads, render)
