"""The trials that `tune` chooses by. Each also notes what its agent did, to mine macros from."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from longstride.agents.log import RunLog
from longstride.agents.trainer import RunConfig
from longstride.macros.execution import Episode
from longstride.runtime.training import RunSpec

_BEST_EPISODES = 8
_LONGEST_KEPT = 1000  # primitive steps of an episode


class RaceLog(RunLog):
    def __init__(self, config: RunConfig) -> None:
        super().__init__(*config.log_arguments)
        self._choices = config.choices
        self._playing: dict[int, list[int]] = defaultdict(list)
        self._best: list[tuple[float, int, int, list[int]]] = []  # a heap; the shorter wins a tie

    def record(
        self,
        choices: np.ndarray,
        durations: np.ndarray,
        episodes: Sequence[Episode],
        exploring: np.ndarray | None = None,
        first: int = 0,
    ) -> None:
        super().record(choices, durations, episodes, exploring, first)
        if not self._choices:  # A space that is kept whole has no macros to mine.
            return
        decisions = zip(choices.tolist(), durations.tolist(), strict=True)
        for member, (choice, steps) in enumerate(decisions, first):
            if len(actions := self._playing[member]) < _LONGEST_KEPT:
                actions += self._choices[choice][:steps]
        for member, raw_return, _ in episodes:
            actions, self._playing[member] = self._playing[member], []
            keep = heapq.heappush if len(self._best) < _BEST_EPISODES else heapq.heappushpop
            keep(self._best, (raw_return, -len(actions), self.episodes, actions))

    def summary(self, metric: str) -> dict[str, Any]:
        return super().summary(metric) | {
            "best_episodes": [each[-1] for each in sorted(self._best, reverse=True)],
        }


@dataclasses.dataclass(frozen=True)
class RaceSpec(RunSpec):
    def stored(self) -> dict[str, Any]:
        return super().stored() | {"race": True}

    def new_log(self) -> RunLog:
        return RaceLog(self.config)
