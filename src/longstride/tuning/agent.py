"""The agent that `tune` hands over: training it on while time is left, and scoring it afresh."""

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
from longstride.stats.intervals import measure_mean, present
from longstride.studies.clock import Clock, seconds_a_step
from longstride.studies.plan import Procedure

_PATIENCE = 2  # stretches in a row that bring no clearly better agent, after which training stops
_SHORTEST = 0.1  # stretch that is worth starting, as a share of the steps so far
_FOR_SCORING = 0.1  # of the steps, that the time must leave room for
_FEWEST_IF_HURRIED, _FEWEST, _MOST = 3, 20, 100  # episodes that score the agent


class FinishedRun(NamedTuple):
    """A finished run, whose agent could be handed over."""

    spec: RunSpec
    record: Record

    @property
    def deployed_return(self) -> float:
        found = self.record.measures.deployed_return
        return -math.inf if found is None else found

    @property
    def error(self) -> float:
        """Return the standard error of the deployed return, over its episodes."""
        returns = present(each for _, each in self.record.measures.deployed_episodes)
        return measure_mean(returns).error or 0


def agent_trial(spec: RunSpec, name: str) -> Trial:
    return training_trial(spec, "agent", spec.config.seed, variant=name)


def train_on(agent: FinishedRun, clock: Clock) -> Procedure[FinishedRun]:
    """Double the agent's steps while time is left and it improves, and return its best moment."""
    best, latest, in_vain = agent, agent, 0
    for number in itertools.count():
        done, rate = latest.spec.config.steps, seconds_a_step(latest.record.measures)
        fitting = clock.decide(
            f"agent {number}", (clock.left / rate - _FOR_SCORING * done) / (1 + _FOR_SCORING)
        )
        more = fitting if fitting < 1.5 * done else done
        if more < _SHORTEST * done or in_vain == _PATIENCE:
            break
        config = latest.spec.config.with_steps(done + more)
        spec = RunSpec(config, origin=latest.spec, keeps_state=True)
        [record] = yield [agent_trial(spec, agent.record.labels.variant)]
        if record.error:
            break
        latest = FinishedRun(spec, record)
        gain = latest.deployed_return - best.deployed_return
        in_vain = 0 if gain > math.hypot(latest.error, best.error) else in_vain + 1
        best = latest if gain > 0 else best
    return best


def scoring_trial(agent: FinishedRun, is_hurried: bool) -> Trial:
    """Return the trial that plays the agent on episodes that took no part in choosing it."""
    measures, labels = agent.record.measures, agent.record.labels
    length = (measures.env_steps or 1) / (measures.episodes or 1)
    affordable = int(_FOR_SCORING * (measures.episodes or 0))
    count = min(max(affordable, _FEWEST_IF_HURRIED if is_hurried else _FEWEST), _MOST)
    spec = ScoringSpec(agent.spec, bool(measures.samples), count, round(length))
    named = Labels("agent's score", labels.env, labels.learner, labels.variant, metric="evaluation")
    return Trial(spec, named)


@dataclasses.dataclass(frozen=True)
class ScoringSpec(Spec):
    trained: RunSpec
    samples: bool  # whether the agent is deployed as it samples
    episodes: int
    episode_steps: int  # about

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
        """Ask for the state too, so that it is made again if a smaller study has discarded it."""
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
