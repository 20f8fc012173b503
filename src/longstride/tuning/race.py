"""A trial of `tune`'s search. It notes what the agent does, and is pruned if it can't catch up."""

import dataclasses
import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longstride.agents.log import CURVE_POINTS, TrainingLog
from longstride.agents.trainer import Training
from longstride.macros.execution import Episode
from longstride.runtime.record import Curve
from longstride.runtime.training import TrainingSpec

_BEST_EPISODES = 8
_LONGEST_KEPT = 1000  # primitive steps of an episode
_WARMUP_POINTS = 25  # of the curve, before which no run is pruned
_TREND_POINTS = 10


class Threshold(NamedTuple):
    """The score that a run must still be able to reach, or else be pruned."""

    score: float  # the mean of a curve
    ceiling: float  # the highest return that is thought possible


def best_case(curve: Curve, ceiling: float) -> float:
    """Return a run's score if from now on it stays at the ceiling, or goes on rising past it."""
    points = [point for point in curve if point is not None]
    filled = [points[0]] * (len(curve) - len(points)) + points
    slope = max(0.0, filled[-1] - filled[-1 - _TREND_POINTS]) / _TREND_POINTS
    ahead = np.arange(1, CURVE_POINTS - len(curve) + 1)
    return float(sum(filled) + np.maximum(ceiling, filled[-1] + slope * ahead).sum()) / CURVE_POINTS


class RaceLog(TrainingLog):
    def __init__(self, training: Training, threshold: Threshold | None) -> None:
        settings, self._n_actions = training.settings, training.env.layout.n_actions
        first_macro = self._n_actions if training.variant.macros else None
        super().__init__(training.steps, settings.step_unit, settings.n_envs, first_macro)
        self._choices, self._threshold, self._judged = (
            training.choices,
            threshold,
            _WARMUP_POINTS - 1,
        )
        self._playing: list[list[int]] = [[] for _ in range(settings.n_envs)]
        self._best: list[tuple[float, int, int, list[int]]] = []  # a heap; the shorter wins a tie
        self._uses = np.zeros(len(self._choices))  # weighted towards the end of the run

    def record(
        self,
        choices: np.ndarray,
        durations: np.ndarray,
        episodes: Sequence[Episode],
        exploring: np.ndarray | None = None,
    ) -> None:
        super().record(choices, durations, episodes, exploring)
        if not self._choices:  # A Box has no macros to count or to mine.
            return
        meant = None if exploring is None else ~exploring
        self._uses += np.bincount(choices, meant, len(self._uses)) * self.progress**2
        for actions, choice, steps in zip(
            self._playing, choices.tolist(), durations.tolist(), strict=True
        ):
            if len(actions) < _LONGEST_KEPT:
                actions += self._choices[choice][:steps]
        for member, raw_return, _ in episodes:
            actions, self._playing[member] = self._playing[member], []
            keep = heapq.heappush if len(self._best) < _BEST_EPISODES else heapq.heappushpop
            keep(self._best, (raw_return, -len(actions), self.episodes, actions))

    def is_pruned(self) -> bool:
        if self._threshold is None or not self._judged < len(self.curve) < CURVE_POINTS:
            return False
        self._judged = len(self.curve)
        return (
            self.curve[-1] is not None
            and best_case(self.curve, self._threshold.ceiling) < self._threshold.score
        )

    def summary(self, metric: str) -> dict[str, Any]:
        summary = super().summary(metric) | {
            "macro_usage": (self._uses / (self._uses.sum() or 1))[self._n_actions :].tolist(),
            "best_episodes": [each[-1] for each in sorted(self._best, reverse=True)],
        }
        if self.finished:
            return summary
        # It is scored as if it had stayed where it is.
        left, level = CURVE_POINTS - len(self.curve), self.score("final") or 0.0
        staying = ((self.score("auc") or 0.0) * len(self.curve) + level * left) / CURVE_POINTS
        return summary | {
            "score": staying,
            "curve": self.curve + [None] * left,
            "macro_curve": self.macro_curve + [None] * left,
            "is_pruned": True,
        }


@dataclasses.dataclass(frozen=True)
class RaceSpec(TrainingSpec):
    threshold: Threshold | None = None

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"race": list(self.threshold or ())}

    def new_log(self) -> TrainingLog:
        return RaceLog(self.training, self.threshold)
