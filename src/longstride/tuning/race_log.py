"""The trials of `tune`'s race, which also record their best episodes to mine macros from."""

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

_BEST_EPISODES = 8  # the number of episodes that a run keeps
_LONGEST_KEPT = 1000  # An episode's actions are recorded for about this many primitive steps.


class RaceLog(RunLog):
    """A run's log that also keeps the primitive actions of its eight best training episodes."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__(*config.log_arguments)
        self._choices = config.choices
        # The actions of the episode that is in progress, for each copy of the environment.
        self._playing: dict[int, list[int]] = defaultdict(list)
        # A min-heap of (return, -length, episode count, actions), so a shorter episode wins a tie.
        self._best: list[tuple[float, int, int, list[int]]] = []

    def record(
        self,
        choices: np.ndarray,
        durations: np.ndarray,
        episodes: Sequence[Episode],
        exploring: np.ndarray | None = None,
        first: int = 0,
    ) -> None:
        """Log one decision of each environment, and keep the actions of the best episodes."""
        super().record(choices, durations, episodes, exploring, first)
        if not self._choices:  # Actions that aren't discrete can't be mined for macros.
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
        """Return the run's measures, with its best episodes' actions as `best_episodes`.

        The very best episode comes first.
        """
        return super().summary(metric) | {
            "best_episodes": [each[-1] for each in sorted(self._best, reverse=True)],
        }


@dataclasses.dataclass(frozen=True)
class RaceSpec(RunSpec):
    """The spec of a trial in the race. It logs with a `RaceLog`, and so has a key of its own."""

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"race": True}

    def new_log(self) -> RunLog:
        return RaceLog(self.config)
