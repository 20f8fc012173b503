"""Train `tune`'s best agents for the time that is left, and score the one that it hands over."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from longstride.agents.evaluation import fresh_measures
from longstride.agents.trainer import load_weights
from longstride.report import wording
from longstride.runtime.progress import Phase
from longstride.runtime.record import Labels, Measures, Record
from longstride.runtime.training import (
    STATE,
    WEIGHTS,
    RunSpec,
    heartbeat,
    new_trainer,
    training_trial,
)
from longstride.runtime.trial import Outcome, Spec, Trial, Workspace
from longstride.stats.verdicts import is_tie
from longstride.studies.clock import Clock, seconds_per_step, trial_seconds
from longstride.studies.plan import Procedure
from longstride.tuning.shortfall import shortfall, standard_error

# Training stops after this many rounds in a row without a clear gain. A poor agent gets more. It
# may be on a plateau, like a walker that only stands, or have yet to find a sparse reward.
_PATIENCE, _PATIENCE_IF_POOR = 2, 4
_SHORTEST_EXTENSION = 0.1  # the least that is worth starting, as a share of the steps so far
_SCORING_SHARE = 0.1  # the cost of scoring the agent, as a share of the cost of training it
# The bounds on the number of episodes that score the agent. The first is for a study with --time.
_FEWEST_IF_HURRIED, _FEWEST_EPISODES, _MOST_EPISODES = 3, 20, 100


class FinishedRun(NamedTuple):
    """The spec and the record of a finished training run, whose agent `tune` could hand over."""

    spec: RunSpec
    record: Record

    @property
    def deployed_return(self) -> float:
        """The agent's mean return in its evaluation episodes, or minus infinity if it has none."""
        mean_return = self.record.measures.deployed_return
        return -math.inf if mean_return is None else mean_return

    @property
    def is_poor(self) -> bool:
        """Whether the agent is no better than untrained, or below its environment's threshold."""
        measures, threshold = self.record.measures, self.spec.config.env.reward_threshold
        return shortfall(measures, measures.untrained_return, threshold) is not None

    def clearly_beats(self, other: "FinishedRun") -> bool:
        """Tell whether this agent earns over a standard error more than the other does."""
        error = math.hypot(*(standard_error(each.record.measures) for each in (self, other)))
        mine, theirs = self.deployed_return, other.deployed_return
        return mine - theirs > error and not is_tie(mine, theirs)  # A tie differs only by rounding.


def best_of(runs: Sequence[FinishedRun]) -> FinishedRun:
    """Return the run whose agent earns most. A tie goes to the earlier one."""
    return max(runs, key=lambda each: each.deployed_return)


def agent_trial(spec: RunSpec, name: str) -> Trial:
    """Return the trial that trains the agent to be handed over. `name` is its recipe's."""
    return training_trial(spec, "agent", spec.config.seed, variant=name)


def training_phase(count: int) -> Phase:
    """Return what the progress display shows while `count` agents train.

    One agent's steps and return are shown as it goes. For several, the best so far is shown.
    """
    if count == 1:
        return Phase("training the agent", is_one_agent=True)
    return Phase(f"training {count} agents", notes=_best_so_far)


def _best_so_far(ended: Sequence[Record]) -> list[str]:
    """Return a line on the agent that earns most among these ended runs, if any has a return."""
    scored = [each for each in ended if each.measures.deployed_return is not None]
    if not scored:
        return []
    best = max(scored, key=lambda each: each.measures.deployed_return or 0)
    earns, steps = wording.number(best.measures.deployed_return), best.measures.env_steps
    return [f"  best so far  earns {earns} after {steps:,} steps: {best.labels.variant}"]


def train_on(agents: Sequence[FinishedRun], clock: Clock) -> Procedure[FinishedRun]:
    """Train the agents further, side by side, and return the best version of any of them.

    The agent that leads after a short run isn't always the one that ends highest, and the others
    cost no time if they have workers of their own. Training goes in rounds, until the time is up or
    no agent has improved for several rounds. An agent whose training crashes gets no more rounds.
    """
    best, latest = list(agents), dict(enumerate(agents))
    rounds_without_gain, slowdown = 0, 1.0
    for number in itertools.count():
        patience = _PATIENCE_IF_POOR if best_of(best).is_poor else _PATIENCE
        if not latest or rounds_without_gain >= patience:
            break
        seconds_before = clock.left
        specs = _next_round(list(latest.values()), clock, number, seconds_before / slowdown)
        if not specs:
            break
        names = [each.record.labels.variant for each in latest.values()]
        records = yield list(map(agent_trial, specs, names))
        latest = {
            index: FinishedRun(spec, record)
            for index, spec, record in zip(latest, specs, records, strict=True)
            if not record.error
        }
        has_gained = any(run.clearly_beats(best[index]) for index, run in latest.items())
        rounds_without_gain = 0 if has_gained else rounds_without_gain + 1
        for index, run in latest.items():
            best[index] = best_of([best[index], run])
        if len(records) > 1 and latest:
            # If the runs had to wait for each other, as when memory is short, so will the next.
            longest = max(trial_seconds(each.record.measures) for each in latest.values())
            slowdown = max(1, (seconds_before - clock.left) / longest)
    return best_of(best)


def _next_round(
    agents: Sequence[FinishedRun], clock: Clock, number: int, seconds: float
) -> list[RunSpec]:
    """Return the runs that continue each agent in round `number`, or none if time is short.

    The first agent doubles its steps so far, except that the last round takes all the `seconds`
    that remain. Every other agent gets the steps that it can train in the same time.
    """
    step_seconds = [seconds_per_step(each.record.measures) for each in agents]
    steps_so_far = agents[0].spec.config.steps
    # The time must pay for the further steps, and for scoring an agent of that total length.
    affordable = clock.decide(
        f"agent {number}",
        (seconds / step_seconds[0] - _SCORING_SHARE * steps_so_far) / (1 + _SCORING_SHARE),
    )
    extension = affordable if affordable < 1.5 * steps_so_far else steps_so_far
    if extension < _SHORTEST_EXTENSION * steps_so_far:
        return []
    specs = []
    for index, agent in enumerate(agents):
        relative_speed = step_seconds[0] / step_seconds[index]
        steps = clock.decide(f"agent {number}, run {index}", max(1, extension * relative_speed))
        config = agent.spec.config.with_steps(agent.spec.config.steps + steps)
        specs.append(RunSpec(config, origin=agent.spec, keeps_state=True))
    return specs


def scoring_trial(agent: FinishedRun, is_hurried: bool) -> Trial:
    """Return the trial that scores the agent on new episodes, which took no part in choosing it.

    It plays a tenth as many episodes as the agent trained on, but from 20 to 100. With
    `is_hurried`, as few as 3 will do. Otherwise, random actions are scored too.
    """
    measures, labels = agent.record.measures, agent.record.labels
    episode_steps = measures.mean_episode_steps
    affordable = int(_SCORING_SHARE * (measures.episodes or 0))
    count = min(
        max(affordable, _FEWEST_IF_HURRIED if is_hurried else _FEWEST_EPISODES), _MOST_EPISODES
    )
    random_count = 0
    if not is_hurried:
        # Random episodes can be far longer than the agent's, and then fewer of them are played.
        random_steps = agent.spec.config.env.episode_steps or episode_steps
        random_count = min(count, max(_FEWEST_EPISODES, int(count * episode_steps / random_steps)))
    spec = ScoringSpec(
        agent.spec, bool(measures.samples), count, random_count, round(episode_steps)
    )
    scoring_labels = Labels(
        "agent's score", labels.env, labels.learner, labels.variant, metric="evaluation"
    )
    return Trial(spec, scoring_labels)


@dataclasses.dataclass(frozen=True)
class ScoringSpec(Spec):
    """The spec of a trial that plays new episodes with a finished run's weights."""

    trained: RunSpec  # the run whose agent is scored
    samples: bool  # whether the agent samples its actions, rather than taking the likeliest
    episodes: int
    random_episodes: int  # the episodes of random actions, with which the agent is compared
    episode_steps: int  # the mean length of the run's training episodes

    def stored(self) -> dict[str, Any]:
        return {
            "parent": self.trained.key,
            "samples": self.samples,
            "episodes": self.episodes,
            "random_episodes": self.random_episodes,
            "episode_steps": self.episode_steps,
        }

    @property
    def parent(self) -> Spec:
        return self.trained

    @property
    def needs(self) -> tuple[str, ...]:
        """The files of the trained run that must exist first: its weights and its training state.

        Scoring reads only the weights. Asking for the state makes the runner rebuild it if an
        earlier, smaller study in this folder has discarded it, so that the agent can be trained
        further.
        """
        return tuple(f"{self.trained.key}.{ending}" for ending in (WEIGHTS, STATE))

    @property
    def imports(self) -> tuple[str, ...]:
        return self.trained.imports

    def run(self, workspace: Workspace) -> Outcome:
        with new_trainer(self.trained.config, workspace) as (config, trainer):
            load_weights(trainer, workspace.files[self.needs[0]])
            watch = heartbeat(workspace, 0.0)
            counts = self.episodes, self.random_episodes
            measures = fresh_measures(
                config, trainer, self.samples, *counts, self.episode_steps, watch
            )
        return Outcome(Measures(env_steps=0, **measures))
