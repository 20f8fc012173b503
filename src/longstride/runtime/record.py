"""The records of a run folder: each trial's labels and measures, and the study's decisions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from longstride.stats.intervals import present

SOONER_OR_HIGHER = "auc+final"  # how `tune` judges curves of evaluation episodes

Curve = Sequence[float | None]  # at even points of the budget
ByCell = Sequence[Sequence[float | None]]


@dataclass(frozen=True)
class Labels:
    """A trial's place in the study that asks for it. None of this is part of its key."""

    role: str
    env: str = ""
    learner: str = ""
    variant: str = ""
    kind: str = ""  # the bracket, in `tune`'s race
    macro: str = ""
    indices: Sequence[int] = ()  # of a search's macro
    repeat: int = 1
    durations: int = 1
    explore: str | None = None
    seed: int | None = None
    batch: int | None = None
    epoch: int | None = None
    metric: str = "final"
    steps: int = 0
    step_unit: str = "env"
    learning_starts: int = 0


@dataclass(frozen=True)
class Measures:
    """A trial's measurements, as docs/formats.md defines them. Any that it doesn't take is None."""

    score: float | None = None
    episodes: int | None = None
    env_steps: int | None = None
    decisions: int | None = None
    gradient_steps: int | None = None
    macro_share: float | None = None
    explore_share: float | None = None
    curve: Curve = ()
    macro_curve: Curve = ()
    duration_curve: Sequence[Sequence[float]] = ()  # each one's share of each tenth's steps
    training_curve: Curve = ()  # where `curve` is of evaluation episodes
    diagnostics: Mapping[str, Curve] | None = None  # of the learner's updates, such as its losses
    deployed_return: float | None = None
    deployed_episodes: Sequence[tuple[int | None, float]] = ()  # each one's seed and return
    samples: bool | None = None  # It is deployed as it samples, and not by its likeliest action.
    untrained_return: float | None = None
    evaluation_env_steps: int | None = None
    evaluation_seconds: float | None = None
    greedy_return: float | None = None
    evaluation_return: float | None = None
    evaluation_steps: float | None = None
    evaluation_terminated: float | None = None
    seconds: float | None = None
    # Where a trial goes on from another, its counts include these of the earlier ones.
    inherited_steps: int = 0
    inherited_seconds: float = 0.0
    resumed: bool | None = None
    device: str | None = None
    is_cut: bool = False  # In format 1, it was stopped early, and its score is an estimate.
    macro_usage: Sequence[float] = ()  # In formats 1 and 2, each macro's share of late decisions.
    best_episodes: Sequence[Sequence[int]] = ()  # their primitive actions
    played: int | None = None  # episodes, by a trial that gives traces and no score
    visits: Sequence[Sequence[float]] = ()  # to each cell of a grid, an episode
    greedy: Sequence[Sequence[int]] = ()  # the greedy action in each cell

    @property
    def own_steps(self) -> int:
        """Return the primitive steps of training that this trial took itself."""
        return (self.env_steps or 0) - self.inherited_steps

    @property
    def own_seconds(self) -> float:
        return (self.seconds or 0) - self.inherited_seconds


@dataclass(frozen=True)
class Record:
    key: str
    labels: Labels
    reused: bool  # the folder held it before the study asked
    is_finished: bool = False
    measures: Measures = Measures()
    error: str | None = None

    @property
    def status(self) -> Literal["done", "no score", "failed", "pending"]:
        if not self.is_finished:
            return "failed" if self.error else "pending"
        is_empty = self.measures.score is None and self.measures.played is None
        return "no score" if is_empty else "done"


def with_role(records: Iterable[Record], role: str) -> list[Record]:
    return [record for record in records if record.labels.role == role]


def finished(records: Iterable[Record]) -> list[Record]:
    """Return the records of trials that have run, whether or not they gave a score."""
    return [record for record in records if record.status != "pending"]


def scores_of(records: Iterable[Record]) -> tuple[float | None, ...]:
    return tuple(record.measures.score for record in records)


def curves_of(records: Iterable[Record]) -> list[Curve]:
    return [record.measures.curve for record in records if record.measures.curve]


def curves_from_start(records: Iterable[Record]) -> list[Curve]:
    """Return the curves, where one of evaluation episodes begins with the untrained agent's."""
    measured = (record.measures for record in records if record.measures.curve)
    return [[m.untrained_return, *m.curve] if m.training_curve else m.curve for m in measured]


def deployed_returns(records: Iterable[Record]) -> list[float | None]:
    """A run that crashed gives None, and one of format 1, which has no such return, is left out."""
    measured = ((each.measures.deployed_return, each.error) for each in records)
    return [value for value, error in measured if value is not None or error]


def score_by(metric: str, record: Record) -> float | None:
    """Return a run's score or, by `SOONER_OR_HIGHER`, the mean of its curve's mean and its end."""
    if metric != SOONER_OR_HIGHER or record.measures.score is None:
        return record.measures.score
    return (float(present(record.measures.curve).mean()) + record.measures.score) / 2


def cause_of(error: str) -> str:
    """Return the last line of a traceback."""
    return error.strip().splitlines()[-1]


@dataclass(frozen=True)
class EffectMap:
    goal: tuple[int, int]
    decisions_saved: ByCell
    value_change: ByCell


@dataclass(frozen=True)
class Effect:
    """The macro paper's two effects at the start of a task, without the macros and with them."""

    env: str
    macro: str
    gamma: float
    discount: str
    decisions: tuple[float | None, float | None]
    values: tuple[float | None, float | None]
    map: EffectMap | None = None


@dataclass(frozen=True)
class Standing:
    """How an entry of `tune`'s race did at a rung."""

    name: str
    bracket: str
    score: float | None  # None if a run crashed or has no score
    goes_on: bool  # to the next rung or, from the last, to the confirmation


@dataclass(frozen=True)
class Rung:
    steps: int
    standings: tuple[Standing, ...]


@dataclass(frozen=True)
class Decisions:
    winner: tuple[int, ...] | None = None  # a search's macro
    steps: int | None = None  # of a run of `tune`
    rungs: tuple[Rung, ...] = ()
    default_trials: tuple[str, ...] = ()  # the whole runs of the first plain entry
    # The winner of the bracket with strides: its learner, its changes to the settings, and its
    # variant with that one's name. The variant is empty where only a plain agent is left.
    learner: str | None = None
    settings: dict[str, Any] | None = None
    variant: dict[str, Any] | None = None
    name: str | None = None
    baseline_learner: str | None = None  # of the winner of the plain bracket
    baseline_settings: dict[str, Any] | None = None
    agent: str | None = None  # the trial that is handed over
    effects: tuple[Effect, ...] = ()
    finished: bool = False
