"""Count a trial's steps and episodes, to give its progress, learning curve and score."""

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
_FIRST_EPISODES = 32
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
    """The time that this process has spent on its work, and not on compiling or loading kernels."""

    compiling = 0.0
    on_compile: Callable[[], None] | None = None  # called before a kernel is compiled, not loaded

    @classmethod
    def now(cls) -> float:
        return time.perf_counter() - cls.compiling


class RunLog:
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
        self.gradient_steps: int | None = 0  # None for a table
        self.earlier_seconds = 0.0  # from before a checkpoint
        # Point i is taken when (i + 1) / CURVE_POINTS of the budget is spent.
        self.curve: list[float | None] = []
        self.macro_curve: list[float | None] = []
        self.diagnostics: dict[str, list[float | None]] = {}  # Each is as long as the curve.
        self._at_last_point = (0, 0)
        self._latest_diagnostics: dict[str, float] = {}
        self._counts_decisions = step_unit == "decision"
        self._first_macro = first_macro  # the index of that choice, where there are macros
        self.on_record: Callable[[], None] = lambda: None
        self.last_returns: deque[float] = deque(maxlen=SCORE_EPISODES)
        self.first_returns: list[float] = []
        self.deployed_returns: list[tuple[int, float]] = []  # measured so far, after so many steps
        self.longest_episode = 0  # primitive steps, of those that have ended
        self._lengths = np.zeros(n_envs, np.int64)
        self._in_first_episode = set(range(n_envs))
        self._started: float | None = None
        self._durations = durations  # that the agent picks among, if it does
        self._steps_by_duration = [[0] * len(durations) for _ in range(10 if durations else 0)]
        # By the curve's point, where weights can't be kept and so are played during training.
        self.evaluations: dict[int, float | None] = {}
        self.evaluation_steps, self.evaluation_seconds = 0, 0.0

    @property
    def steps(self) -> int:
        """The part of the budget that is spent, in primitive steps or in decisions."""
        return self.decisions if self._counts_decisions else self.env_steps

    @property
    def progress(self) -> float:
        return min(1.0, self.steps / self.total_steps)

    @property
    def finished(self) -> bool:
        return self.steps >= self.total_steps

    @property
    def seconds(self) -> float:
        running = 0.0 if self._started is None else Stopwatch.now() - self._started
        return self.earlier_seconds + running - self.evaluation_seconds

    def start_clock(self) -> None:
        """Start timing once the environments are open, so that speeds leave out start-up."""
        self._started = Stopwatch.now() - self.evaluation_seconds

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[Callable[[Any, np.ndarray], None]]:
        """Keep the steps and the time of an evaluation apart from training's."""

        def watch(batch: Any, members: np.ndarray) -> None:
            self.evaluation_steps += len(members)
            self.on_record()

        started = Stopwatch.now()
        yield watch
        self.evaluation_seconds += Stopwatch.now() - started

    def new_member(self, is_first: bool) -> int:
        """Make room for one more environment, where a trainer makes as many as it likes."""
        if not is_first:
            self._lengths = np.append(self._lengths, 0)
        return len(self._lengths) - 1

    def complete_curve(self) -> None:
        """Carry the last score on to the end of the budget, for a trainer that stopped short."""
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
        """Count a decision of each member, from the `first` on."""
        if self._durations:
            counts = self._steps_by_duration[min(9, 10 * self.steps // self.total_steps)]
            for steps in durations.tolist():  # One that its episode cut short counts as the next.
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
        """Return the last 100 episodes' mean raw return (`final`), or else the curve's mean."""
        points = [point for point in self.curve if point is not None]
        if not points:
            return None
        return points[-1] if metric == "final" else curve_mean(self.curve)

    def summary(self, metric: str) -> dict[str, Any]:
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
        saved = {name: getattr(self, name) for name in _SAVED}
        returns = {"returns": list(self.last_returns), "total_steps": self.total_steps}
        return saved | returns | {"earlier_seconds": self.seconds}

    def load(self, state: dict[str, Any]) -> None:
        """Go on from another log's state. That log may have had another budget."""
        for name in _SAVED:
            setattr(self, name, state[name])
        if state["total_steps"] != self.total_steps:
            self._rescale(state["total_steps"] / self.total_steps)
        self.last_returns.extend(state["returns"])
        if self.score("final") is not None:
            self._in_first_episode.clear()

    def _rescale(self, ratio: float) -> None:
        """Move the curves to this budget's points. The earlier budget was `ratio` times this."""
        count = min(CURVE_POINTS - 1, self.steps * CURVE_POINTS // self.total_steps)
        points = [min(math.ceil((i + 1) / ratio), len(self.curve)) - 1 for i in range(count)]

        def moved(curve: list[float | None]) -> list[float | None]:
            return [curve[point] if curve else None for point in points]

        self.curve, self.macro_curve = moved(self.curve), moved(self.macro_curve)
        self.diagnostics = {name: moved(each) for name, each in self.diagnostics.items()}
        counts = np.zeros_like(self._steps_by_duration)
        for tenth, row in enumerate(self._steps_by_duration):
            counts[min(9, int(tenth * ratio))] += row
        self._steps_by_duration = counts.tolist()

    def _add_point(self) -> None:
        # The first episodes to finish are the short ones, such as a maze's lucky wins. So the
        # curve starts once each environment has finished one.
        is_fair = not self._in_first_episode or len(self.last_returns) == SCORE_EPISODES
        is_last = len(self.curve) == CURVE_POINTS - 1
        has_value = self.last_returns and (is_fair or is_last)
        self.curve.append(statistics.fmean(self.last_returns) if has_value else None)

        decisions, macros = self._at_last_point
        made = self.decisions - decisions
        self.macro_curve.append((self.macro_decisions - macros) / made if made else None)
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
    """Average a learning curve, back-filling its first value so that a late start gains nothing."""
    points = [point for point in curve if point is not None]
    return statistics.fmean([points[0]] * (len(curve) - len(points)) + points)
