"""Count a training run's steps and episodes, to give its progress, learning curve and score.

The learning curve has `CURVE_POINTS` points, evenly spaced over the budget of steps. Each point is
the mean raw return of the last `SCORE_EPISODES` training episodes.
"""

import bisect
import contextlib
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from longstride.macros.execution import Episode

SCORE_EPISODES = 100
CURVE_POINTS = 100
_FIRST_EPISODES = 32  # the episodes whose returns show how the agent did before it had learnt
# The attributes of a log that go into a checkpoint as they are.
_SAVED = (
    "env_steps",
    "decisions",
    "macro_decisions",
    "explore_decisions",
    "episodes",
    "gradient_steps",
    "earlier_seconds",
    "curve",
    "macro_curve",
    "diagnostics",
    "_latest_diagnostics",
    "first_returns",
    "deployed_returns",
    "longest_episode",
    "_at_last_point",
    "_steps_by_duration",
)


class Stopwatch:
    """A clock that leaves out the time this process spends compiling or loading Numba kernels."""

    compiling = 0.0  # the seconds left out so far
    # A callback that runs before a kernel is compiled, but not before one is loaded from the cache.
    on_compile: Callable[[], None] | None = None

    @classmethod
    def now(cls) -> float:
        return time.perf_counter() - cls.compiling


class RunLog:
    """The counters, learning curve and diagnostics of one training run.

    A trainer calls `record` after each decision of its environments, and trains until `finished`.

    Args:
        total_steps: The budget of the run.
        step_unit: What the budget counts: "env" for primitive steps, or "decision".
        n_envs: The number of environments that train in parallel.
        first_macro: The lowest action index that is a macro, or None if there are no macros.
        durations: The lengths, in primitive steps, that the agent picks among, if it picks any.
    """

    def __init__(
        self,
        total_steps: int,
        step_unit: str,
        n_envs: int,
        first_macro: int | None,
        durations: Sequence[int] = (),
    ) -> None:
        self.total_steps = total_steps
        self.env_steps = self.decisions = self.macro_decisions = self.explore_decisions = 0
        self.episodes = 0
        self.gradient_steps: int | None = 0  # None for a tabular learner
        self.earlier_seconds = 0.0  # the training time before this run was resumed
        # Point i is taken when (i + 1) / CURVE_POINTS of the budget is spent.
        self.curve: list[float | None] = []
        self.macro_curve: list[float | None] = []  # macros' share of each point's decisions
        self.diagnostics: dict[str, list[float | None]] = {}  # Each is as long as the curve.
        self._at_last_point = (0, 0)  # the counts of decisions and of macro decisions
        self._latest_diagnostics: dict[str, float] = {}
        self._counts_decisions = step_unit == "decision"
        self._first_macro = first_macro
        self.on_record: Callable[[], None] = lambda: None  # a callback, run after every step
        self.last_returns: deque[float] = deque(maxlen=SCORE_EPISODES)
        self.first_returns: list[float] = []
        # Pairs of a training step and the mean return of evaluation episodes at that step.
        self.deployed_returns: list[tuple[int, float]] = []
        self.longest_episode = 0  # the most primitive steps of any finished episode
        self._lengths = np.zeros(n_envs, np.int64)  # the steps of each episode in progress
        self._in_first_episode = set(range(n_envs))
        self._started: float | None = None
        self._durations = durations
        # For each tenth of the budget, the primitive steps that were spent in each duration.
        self._steps_by_duration = [[0] * len(durations) for _ in range(10 if durations else 0)]
        # The mean return at each point of the evaluation curve, for a user's own trainer. Its
        # weights can't be saved, so it is evaluated during training.
        self.evaluations: dict[int, float | None] = {}
        self.evaluation_steps, self.evaluation_seconds = 0, 0.0

    @property
    def steps(self) -> int:
        """Return how much of the budget is spent, in primitive steps or in decisions."""
        return self.decisions if self._counts_decisions else self.env_steps

    @property
    def progress(self) -> float:
        """Return the fraction of the budget that is spent, from 0 to 1."""
        return min(1.0, self.steps / self.total_steps)

    @property
    def finished(self) -> bool:
        return self.steps >= self.total_steps

    @property
    def seconds(self) -> float:
        """Return the seconds spent training, without start-up, compiling and evaluation."""
        running = 0.0 if self._started is None else Stopwatch.now() - self._started
        return self.earlier_seconds + running - self.evaluation_seconds

    def start_clock(self) -> None:
        """Start timing once the environments are open, so that speeds leave out start-up."""
        self._started = Stopwatch.now() - self.evaluation_seconds

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[Callable[[Any, np.ndarray], None]]:
        """Count the enclosed block's time as evaluation, and not as training.

        The context's value is a callback for `play_episodes`, which counts the evaluation's steps.
        """

        def watch(batch: Any, members: np.ndarray) -> None:
            self.evaluation_steps += len(members)
            self.on_record()

        started = Stopwatch.now()
        yield watch
        self.evaluation_seconds += Stopwatch.now() - started

    def new_member(self, is_first: bool) -> int:
        """Return the index for an environment that a user's own trainer has just made.

        Such a trainer makes as many as it likes. The log starts with room for the first, and grows
        for each further one.
        """
        if not is_first:
            self._lengths = np.append(self._lengths, 0)
        return len(self._lengths) - 1

    def complete_curve(self) -> None:
        """Fill the rest of the curve with the latest score, for a trainer that stopped early."""
        while len(self.curve) < CURVE_POINTS:
            self._add_point()

    def record(
        self,
        actions: np.ndarray,
        durations: np.ndarray,
        episodes: Sequence[Episode],
        exploring: np.ndarray | None = None,
        first: int = 0,
    ) -> None:
        """Count one decision in each environment, and add any points of the curve that are due.

        Args:
            actions: The action of each environment.
            durations: The primitive steps that each action took.
            episodes: The episodes that these actions ended.
            exploring: Which of the actions an explorer chose.
            first: The index of the first environment, where the arrays cover only some of them.
        """
        if self._durations:
            counts = self._steps_by_duration[min(9, 10 * self.steps // self.total_steps)]
            # An action that its episode cut short counts under the next longer duration.
            for steps in durations.tolist():
                counts[bisect.bisect_left(self._durations, steps, hi=len(counts) - 1)] += steps
        self.decisions += len(actions)
        self.env_steps += sum(durations.tolist())
        if self._first_macro is not None:
            self.macro_decisions += int(np.count_nonzero(actions >= self._first_macro))
        if exploring is not None:
            self.explore_decisions += int(np.count_nonzero(exploring))
        self._lengths[first : first + len(durations)] += durations
        for episode in episodes:
            self.episodes += 1
            self.longest_episode = max(self.longest_episode, int(self._lengths[episode.member]))
            self._lengths[episode.member] = 0
            if len(self.first_returns) < _FIRST_EPISODES:
                self.first_returns.append(episode.raw_return)
            self.last_returns.append(episode.raw_return)
            self._in_first_episode.discard(episode.member)
        while len(self.curve) < min(CURVE_POINTS, self.steps * CURVE_POINTS // self.total_steps):
            self._add_point()
        self.on_record()

    def record_gradient_steps(self, count: int) -> None:
        if self.gradient_steps is not None:
            self.gradient_steps += count

    @property
    def wants_diagnostics(self) -> bool:
        """Tell whether the next point of the curve still lacks the learner's diagnostics."""
        return not self._latest_diagnostics and len(self.curve) < CURVE_POINTS

    def record_diagnostics(self, values: Mapping[str, float]) -> None:
        """Keep the diagnostics of an update, such as its losses, for the curve's next point."""
        self._latest_diagnostics = {name: float(value) for name, value in values.items()}

    def score(self, metric: str) -> float | None:
        """Return the run's score from its training episodes, or None if the curve has no value.

        With the metric "final", the score is the mean raw return of the last 100 episodes. With any
        other metric, it is the mean of the learning curve.
        """
        points = [point for point in self.curve if point is not None]
        if not points:
            return None
        return points[-1] if metric == "final" else curve_mean(self.curve)

    def summary(self, metric: str) -> dict[str, Any]:
        """Return the score, the counters and the curves, as fields of the trial's `Measures`."""
        return {
            "score": self.score(metric),
            "episodes": self.episodes,
            "env_steps": self.env_steps,
            "decisions": self.decisions,
            "gradient_steps": self.gradient_steps,
            "macro_share": self.macro_decisions / self.decisions,
            "explore_share": self.explore_decisions / self.decisions,
            "seconds": self.seconds,
            "curve": self.curve,
            "macro_curve": self.macro_curve,
            "diagnostics": self.diagnostics or None,
            "duration_curve": [
                [n / (sum(row) or 1) for n in row] for row in self._steps_by_duration
            ],
        }

    def state(self) -> dict[str, Any]:
        """Return what `load` needs to resume this log, in a form that JSON can hold."""
        saved = {name: getattr(self, name) for name in _SAVED}
        returns = {"returns": list(self.last_returns), "total_steps": self.total_steps}
        return saved | returns | {"earlier_seconds": self.seconds}

    def load(self, state: dict[str, Any]) -> None:
        """Resume from the `state` of an earlier log, which may have had a different budget."""
        for name in _SAVED:
            setattr(self, name, state[name])
        if state["total_steps"] != self.total_steps:
            self._rescale(state["total_steps"] / self.total_steps)
        self.last_returns.extend(state["returns"])
        if self.score("final") is not None:
            self._in_first_episode.clear()

    def _rescale(self, ratio: float) -> None:
        """Resample the curves at this log's points. The earlier budget was `ratio` times ours."""
        count = min(CURVE_POINTS - 1, self.steps * CURVE_POINTS // self.total_steps)
        points = [min(math.ceil((i + 1) / ratio), len(self.curve)) - 1 for i in range(count)]

        def resampled(curve: list[float | None]) -> list[float | None]:
            return [curve[point] if curve else None for point in points]

        self.curve, self.macro_curve = resampled(self.curve), resampled(self.macro_curve)
        self.diagnostics = {name: resampled(each) for name, each in self.diagnostics.items()}
        counts = np.zeros_like(self._steps_by_duration)
        for tenth, row in enumerate(self._steps_by_duration):
            counts[min(9, int(tenth * ratio))] += row
        self._steps_by_duration = counts.tolist()

    def _add_point(self) -> None:
        """Append one point to the learning curve, the macros' curve and each diagnostic."""
        # The first episodes to finish are the short ones, such as a maze's lucky wins. So the
        # curve starts once each environment has finished one.
        is_fair = not self._in_first_episode or len(self.last_returns) == SCORE_EPISODES
        is_last = len(self.curve) == CURVE_POINTS - 1
        has_value = self.last_returns and (is_fair or is_last)
        self.curve.append(statistics.fmean(self.last_returns) if has_value else None)

        decisions, macros = self._at_last_point
        new_decisions = self.decisions - decisions
        self.macro_curve.append(
            (self.macro_decisions - macros) / new_decisions if new_decisions else None
        )
        self._at_last_point = (self.decisions, self.macro_decisions)
        self._add_diagnostics()

    def _add_diagnostics(self) -> None:
        """Give each diagnostic its value at the newest point, or None if it has no finite one."""
        for name in self._latest_diagnostics:
            self.diagnostics.setdefault(name, [None] * (len(self.curve) - 1))
        for name, values in self.diagnostics.items():
            value = self._latest_diagnostics.get(name, math.nan)
            values.append(value if math.isfinite(value) else None)
        self._latest_diagnostics = {}


def curve_mean(curve: Sequence[float | None]) -> float:
    """Return the mean of a learning curve, in which each None counts as the curve's first value.

    A curve is None until its first episodes end. Leaving those points out would favour a run whose
    curve starts late.
    """
    points = [point for point in curve if point is not None]
    return statistics.fmean([points[0]] * (len(curve) - len(points)) + points)
