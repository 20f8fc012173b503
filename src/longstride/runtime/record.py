"""The data that a run folder holds about each trial, and about the study's decisions.

A trial's labels say what it is to the study, and its measures say how it went. A decision in the
sense of `Measures.decisions` is one choice by the agent, which may last several primitive steps of
the environment. The deployed agent is the trained policy as a user would run it, without training's
exploration. docs/formats.md defines the stored fields.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from longstride.stats.intervals import without_none

AUC_AND_FINAL = "auc+final"  # `tune`'s metric, which rewards both fast learning and a high end

Curve = Sequence[float | None]  # values at evenly spaced points of a run's steps
ByCell = Sequence[Sequence[float | None]]  # a value for each cell of a grid world


@dataclass(frozen=True)
class Labels:
    """What a trial is to the study that asks for it: its role, and names for tables and figures.

    Labels are not part of a trial's key, so they don't affect whether it can be reused.
    """

    role: str  # such as "race", "search", "confirm" or "baseline"
    env: str = ""
    learner: str = ""
    variant: str = ""
    kind: str = ""  # the bracket in `tune`'s race: "plain" or "strides"
    macro: str = ""
    indices: Sequence[int] = ()  # the action indices of the macro that a search tries
    repeat: int = 1
    durations: int = 1
    explore: str | None = None
    seed: int | None = None
    batch: int | None = None  # the search's generation or the race's rung, from 0
    epoch: int | None = None  # which of `behavior`'s saved policies is played, from 1
    metric: str = "final"  # the `score` setting, which says how the run is scored
    steps: int = 0  # the step count at which the trial stops
    step_unit: str = "env"  # whether `steps` counts primitive steps ("env") or decisions
    learning_starts: int = 0


@dataclass(frozen=True)
class Measures:
    """The numbers that a trial measured. A measure that the trial doesn't take is None or empty."""

    score: float | None = None
    episodes: int | None = None
    env_steps: int | None = None
    decisions: int | None = None
    gradient_steps: int | None = None
    macro_share: float | None = None
    explore_share: float | None = None
    curve: Curve = ()
    macro_curve: Curve = ()
    # For each tenth of the run, the share of its steps that each action duration took.
    duration_curve: Sequence[Sequence[float]] = ()
    training_curve: Curve = ()  # training returns, where `curve` holds evaluation returns
    # Curves of the learner's losses, entropy and so on.
    diagnostics: Mapping[str, Curve] | None = None
    deployed_return: float | None = None
    deployed_episodes: Sequence[tuple[int | None, float]] = ()  # each episode's seed and return
    samples: bool | None = None  # whether the deployed agent samples its actions, or acts greedily
    untrained_return: float | None = None
    random_return: float | None = None  # of random actions, where `tune` scores its agent
    evaluation_env_steps: int | None = None
    evaluation_seconds: float | None = None
    greedy_return: float | None = None
    evaluation_return: float | None = None
    evaluation_steps: float | None = None
    evaluation_terminated: float | None = None
    seconds: float | None = None
    # Where a trial continues earlier trials, `env_steps` and `seconds` include these amounts.
    inherited_steps: int = 0
    inherited_seconds: float = 0.0
    resumed: bool | None = None  # whether the trial continued from a checkpoint
    device: str | None = None
    is_cut: bool = False  # In format 1, the run was stopped early and its score is an estimate.
    macro_usage: Sequence[float] = ()  # In formats 1 and 2, each macro's share of late decisions.
    best_episodes: Sequence[Sequence[int]] = ()  # the primitive actions of the best episodes
    played: int | None = None  # the episodes played by a trial that gives traces and no score
    visits: Sequence[Sequence[float]] = ()  # the mean visits per episode to each cell of a grid
    greedy: Sequence[Sequence[int]] = ()  # the greedy action in each cell

    @property
    def mean_episode_steps(self) -> float:
        """Return the mean primitive steps of a training episode, or all steps if none ended."""
        return (self.env_steps or 1) / (self.episodes or 1)

    @property
    def own_steps(self) -> int:
        """The primitive steps that this trial trained, without those of the trials it continues."""
        return (self.env_steps or 0) - self.inherited_steps

    @property
    def own_seconds(self) -> float:
        """The seconds that this trial trained, without those of the trials it continues."""
        return (self.seconds or 0) - self.inherited_seconds


@dataclass(frozen=True)
class Record:
    """A trial as a study sees it: its key, its labels and, once run, its measures or error."""

    key: str
    labels: Labels
    reused: bool  # whether the folder held the trial before the study asked for it
    is_finished: bool = False  # whether it ran to its end without an error
    measures: Measures = Measures()
    error: str | None = None

    @property
    def status(self) -> Literal["done", "no score", "failed", "pending"]:
        """The trial's state. "no score" means that it ran without error but produced no score."""
        if not self.is_finished:
            return "failed" if self.error else "pending"
        is_empty = self.measures.score is None and self.measures.played is None
        return "no score" if is_empty else "done"


def with_role(records: Iterable[Record], role: str) -> list[Record]:
    return [record for record in records if record.labels.role == role]


def finished(records: Iterable[Record]) -> list[Record]:
    """Return the records of trials that have run, including those that failed or have no score."""
    return [record for record in records if record.status != "pending"]


def scores_of(records: Iterable[Record]) -> tuple[float | None, ...]:
    return tuple(record.measures.score for record in records)


def curves_of(records: Iterable[Record]) -> list[Curve]:
    """Return the learning curves of those records that have one."""
    return [record.measures.curve for record in records if record.measures.curve]


def curves_from_start(records: Iterable[Record]) -> list[Curve]:
    """Return the records' learning curves, each evaluation curve led by the untrained return.

    A curve of training episodes already starts with an untrained agent, and is left as it is.
    """
    measured = (record.measures for record in records if record.measures.curve)
    return [[m.untrained_return, *m.curve] if m.training_curve else m.curve for m in measured]


def deployed_returns(records: Iterable[Record]) -> list[float | None]:
    """Return each run's mean return after training, as deployed, with None for a crashed run.

    Other runs that didn't measure this return, such as those of format 1, are left out.
    """
    measured = ((each.measures.deployed_return, each.error) for each in records)
    return [value for value, error in measured if value is not None or error]


def score_by(metric: str, record: Record) -> float | None:
    """Return a run's score under `metric`.

    For `AUC_AND_FINAL` this is (mean of the learning curve + final score) / 2. For any other
    metric it is the stored score.
    """
    if metric != AUC_AND_FINAL or record.measures.score is None:
        return record.measures.score
    return (float(without_none(record.measures.curve).mean()) + record.measures.score) / 2


def cause_of(error: str) -> str:
    """Return the last line of a traceback, which names the exception and gives its message."""
    return error.strip().splitlines()[-1]


@dataclass(frozen=True)
class EffectMap:
    """How macros change each cell of a grid world: the decisions saved, and the gain in value."""

    goal: tuple[int, int]
    decisions_saved: ByCell
    value_change: ByCell


@dataclass(frozen=True)
class Effect:
    """The exact effect of macros or repeats on a task whose transition table is known.

    `decisions` is the number of decisions needed to reach the goal from the start, and `values` is
    the optimal value of the start. Each is a pair: without the macros, and with them. The macro
    paper calls these the embedding effect and the evaluation effect.
    """

    env: str
    macro: str
    gamma: float
    discount: str
    decisions: tuple[float | None, float | None]
    values: tuple[float | None, float | None]
    map: EffectMap | None = None


@dataclass(frozen=True)
class Standing:
    """How one candidate of `tune`'s race did at one rung."""

    name: str
    bracket: str  # "plain", or "strides" for candidates with macros, repeats or durations
    score: float | None  # None if a run crashed or has no score
    goes_on: bool  # whether it is promoted to the next rung or, from the last, to the confirmation


@dataclass(frozen=True)
class Rung:
    """A round of `tune`'s successive halving: the steps trained, and how each candidate did."""

    steps: int
    standings: tuple[Standing, ...]


@dataclass(frozen=True)
class Decisions:
    """What a study has decided, such as its winner. Fields not yet decided keep their defaults."""

    winner: tuple[int, ...] | None = None  # the action indices of a search's best macro
    steps: int | None = None  # the length of a full run of `tune`
    rungs: tuple[Rung, ...] = ()
    default_trials: tuple[str, ...] = ()  # the keys of the first plain candidate's full runs
    # The next four describe the winner of the bracket with strides: its learner, its changes to the
    # settings, its variant and its name. The variant is empty if only a plain agent is left.
    learner: str | None = None
    settings: dict[str, Any] | None = None
    variant: dict[str, Any] | None = None
    name: str | None = None
    baseline_learner: str | None = None  # the learner of the plain bracket's winner
    baseline_settings: dict[str, Any] | None = None
    agent: str | None = None  # the key of the trial whose agent the user gets
    effects: tuple[Effect, ...] = ()
    finished: bool = False
