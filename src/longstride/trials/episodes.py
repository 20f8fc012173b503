"""Trials that give traces: episodes played under an explorer, or read from a user's file."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from longstride.analysis.traces import Traces
from longstride.envs.worlds import WorldBatch
from longstride.fingerprint import digest
from longstride.learners.evaluation import play_episodes
from longstride.learners.training import Policy, Training, close_environments
from longstride.trials.record import Measures
from longstride.trials.spec import Outcome, Spec, Workspace
from longstride.trials.stored import stored_explorer, stored_setup
from longstride.trials.trackers import heartbeat
from longstride.trials.training_spec import imports_of, new_learner

TRACES = "traces.npz"


@dataclass(frozen=True)
class EpisodesSpec(Spec):
    training: Training  # with the explorer and the seed to play under
    weights: str | None  # a file of an earlier trial; None for the world's own exploit policy
    count: int
    model: bytes | None = None  # a Stable-Baselines3 file, which plays in place of any weights
    statistics: bytes | None = None  # the model's file of VecNormalize

    def stored(self) -> dict[str, Any]:
        stored = stored_setup(self.training) | {
            "macros": self.training.macros,
            "weights": self.weights,
            "count": self.count,
            "model": digest(self.model) if self.model else None,
            "played_by": stored_explorer(self.training.explorer),
            "seed": self.training.seed,
        }
        if self.statistics:
            stored["statistics"] = digest(self.statistics)
        return stored

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.weights,) if self.weights else ()

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.training)

    def run(self, workspace: Workspace) -> Outcome:
        beat = heartbeat(workspace, 0.0)
        world = self.training.env.world
        visits = np.zeros(len(world.cells) if world else 0)

        def count_visits(batch: WorldBatch, members: np.ndarray) -> None:
            np.add.at(visits, batch.states[members], 1)
            beat()

        with new_learner(self.training, workspace) as (training, learner):
            close_environments(learner)
            policy: Policy = learner
            if self.model:
                from longstride.learners.sb3_saved import open_model

                policy = open_model(self.model, self.statistics, training.device)
            elif self.weights:
                learner.load(safetensors.numpy.load(workspace.inputs[self.weights]))
            elif world:
                table = np.eye(training.n_choices)[world.exploit]
                learner.load({"observations": world.observations, "q": table})
            watch = count_visits if world else beat
            played = play_episodes(training, policy, self.count, explores=True, watch=watch)
            measures = Measures(played=self.count)
            if world:
                by_cell = world.sum_by_cell(visits) / self.count
                measures = dataclasses.replace(measures, visits=by_cell.tolist())
            if world and world.facing is None:
                greedy = world.sum_by_cell(policy.predict(world.observations)[0].argmax(axis=1))
                measures = dataclasses.replace(measures, greedy=greedy.astype(int).tolist())
        traces = Traces(
            np.concatenate([each.exploring for each in played]),
            np.concatenate([each.choices for each in played]),
            np.concatenate([each.rewards for each in played]),
            np.array([len(each.choices) for each in played]),
        )
        return Outcome(measures, {TRACES: traces.to_bytes()})


@dataclass(frozen=True)
class LoggedSpec(Spec):
    traces: Traces

    def stored(self) -> dict[str, Any]:
        return {"traces": [digest(column.tobytes()) for column in self.traces]}

    def run(self, workspace: Workspace) -> Outcome:
        return Outcome(Measures(played=len(self.traces.lengths)), {TRACES: self.traces.to_bytes()})
