"""A trial of `tune`'s search. It notes what the agent does, and stops once it can't catch up."""

import contextlib
import dataclasses
import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longstride.learners.log import CURVE_POINTS, TrainingLog
from longstride.learners.training import Learner, Training
from longstride.macros.execution import Episode
from longstride.trials.record import Curve
from longstride.trials.trackers import Tracker
from longstride.trials.training_spec import TrainingSpec

_BEST_EPISODES = 8
_LONGEST_KEPT = 1000  # primitive steps of an episode
_GRACE = 25  # points of the curve, before which no run is cut
_TREND = 10  # points


class Bar(NamedTuple):
    """What a run must still be able to reach."""

    score: float  # the mean of a curve
    ceiling: float  # the highest return that is thought possible


def best_case(curve: Curve, ceiling: float) -> float:
    """The score of a run that from now on is at the ceiling, or that goes on rising past it."""
    points = [point for point in curve if point is not None]
    filled = [points[0]] * (len(curve) - len(points)) + points
    slope = max(0.0, filled[-1] - filled[-1 - _TREND]) / _TREND
    ahead = np.arange(1, CURVE_POINTS - len(curve) + 1)
    return float(sum(filled) + np.maximum(ceiling, filled[-1] + slope * ahead).sum()) / CURVE_POINTS


class _HopelessError(Exception):
    pass


class RaceLog(TrainingLog):
    def __init__(self, training: Training, bar: Bar | None) -> None:
        settings, n_actions = training.settings, training.env.layout.n_actions
        super().__init__(training.steps, settings.step_unit, settings.n_envs, n_actions)
        self._choices, self._bar, self._judged = training.choices, bar, _GRACE - 1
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

    def is_hopeless(self) -> bool:
        if self._bar is None or not self._judged < len(self.curve) < CURVE_POINTS:
            return False
        self._judged = len(self.curve)
        return (
            self.curve[-1] is not None
            and best_case(self.curve, self._bar.ceiling) < self._bar.score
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
            "is_cut": True,
        }


@dataclasses.dataclass(frozen=True)
class RaceSpec(TrainingSpec):
    bar: Bar | None = None

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"race": list(self.bar or ())}

    def new_log(self) -> TrainingLog:
        return RaceLog(self.training, self.bar)

    def train(self, learner: Learner, log: TrainingLog, track: Tracker) -> None:
        assert isinstance(log, RaceLog)

        def pause() -> None:
            track()
            if log.is_hopeless():
                raise _HopelessError

        with contextlib.suppress(_HopelessError):
            learner.learn(log, pause)
