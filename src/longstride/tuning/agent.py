"""Train the agent that `tune` hands over for the time that is left, and score it on new
episodes.
"""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

from longstride.agents.evaluation import fresh_measures
from longstride.agents.trainer import load_weights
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
from longstride.stats.intervals import measure_mean, without_none
from longstride.studies.clock import Clock, seconds_per_step
from longstride.studies.plan import Procedure

_PATIENCE = 2  # Training stops after this many extensions in a row without a clear gain.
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
    def standard_error(self) -> float:
        """The standard error of `deployed_return` over the evaluation episodes, or 0 if it is
        unknown.
        """
        returns = without_none(each for _, each in self.record.measures.deployed_episodes)
        return measure_mean(returns).error or 0


def agent_trial(spec: RunSpec, name: str) -> Trial:
    """Return the trial that trains the agent to be handed over, labelled with its recipe's
    `name`.
    """
    return training_trial(spec, "agent", spec.config.seed, variant=name)


def train_on(agent: FinishedRun, clock: Clock) -> Procedure[FinishedRun]:
    """Train the agent further while time is left and it improves, and return its best version.

    Each extension doubles the steps so far, except that the last one takes whatever time remains.
    Training stops early after a crash, or after two extensions in a row that gain less than a
    standard error.
    """
    best, latest, without_gain = agent, agent, 0
    for number in itertools.count():
        steps_so_far, step_seconds = (
            latest.spec.config.steps,
            seconds_per_step(latest.record.measures),
        )
        # The time must pay for the further steps, and for scoring an agent of that total length.
        affordable = clock.decide(
            f"agent {number}",
            (clock.left / step_seconds - _SCORING_SHARE * steps_so_far) / (1 + _SCORING_SHARE),
        )
        extension = affordable if affordable < 1.5 * steps_so_far else steps_so_far
        if extension < _SHORTEST_EXTENSION * steps_so_far or without_gain == _PATIENCE:
            break
        config = latest.spec.config.with_steps(steps_so_far + extension)
        spec = RunSpec(config, origin=latest.spec, keeps_state=True)
        [record] = yield [agent_trial(spec, agent.record.labels.variant)]
        if record.error:
            break
        latest = FinishedRun(spec, record)
        gain = latest.deployed_return - best.deployed_return
        is_clear_gain = gain > math.hypot(latest.standard_error, best.standard_error)
        without_gain = 0 if is_clear_gain else without_gain + 1
        best = latest if gain > 0 else best
    return best


def scoring_trial(agent: FinishedRun, is_hurried: bool) -> Trial:
    """Return the trial that scores the agent on new episodes, which took no part in choosing it.

    It plays a tenth as many episodes as the agent trained on, but from 20 to 100. With
    `is_hurried`, as few as 3 will do.
    """
    measures, labels = agent.record.measures, agent.record.labels
    episode_steps = measures.mean_episode_steps
    affordable = int(_SCORING_SHARE * (measures.episodes or 0))
    count = min(
        max(affordable, _FEWEST_IF_HURRIED if is_hurried else _FEWEST_EPISODES), _MOST_EPISODES
    )
    spec = ScoringSpec(agent.spec, bool(measures.samples), count, round(episode_steps))
    scoring_labels = Labels(
        "agent's score", labels.env, labels.learner, labels.variant, metric="evaluation"
    )
    return Trial(spec, scoring_labels)


@dataclasses.dataclass(frozen=True)
class ScoringSpec(Spec):
    """The spec of a trial that loads a finished run's weights and plays new episodes, without
    training.
    """

    trained: RunSpec  # the run whose agent is scored
    samples: bool  # whether the agent samples its actions, rather than taking the likeliest
    episodes: int
    episode_steps: int  # the mean length of the run's training episodes

    def stored(self) -> dict[str, Any]:
        return {
            "parent": self.trained.key,
            "samples": self.samples,
            "episodes": self.episodes,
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
            measures = fresh_measures(
                config, trainer, self.samples, self.episodes, self.episode_steps, watch
            )
        return Outcome(Measures(env_steps=0, **measures))
