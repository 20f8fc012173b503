"""Jobs that give traces: episodes played under an explorer, or read from a user's file."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from longstride.analysis.traces import Traces
from longstride.envs.worlds import WorldBatch
from longstride.exploration.settings import ExplorerSettings
from longstride.fingerprint import digest
from longstride.learners.evaluation import play_episodes
from longstride.learners.training import Policy
from longstride.macros.parsing import Macro
from longstride.runs.job import Job, Outcome, Workspace
from longstride.runs.trial import Recipe, describe

TRACES = "traces.npz"


@dataclass(frozen=True)
class Episodes(Job):
    recipe: Recipe
    macros: tuple[Macro, ...]
    weights: str | None  # a file of an earlier trial; None for the world's own exploit policy
    explorer: ExplorerSettings
    count: int
    seed: int
    model: bytes | None = None  # a Stable-Baselines3 file, which plays in place of any weights

    def spec(self) -> dict[str, Any]:
        own: dict[str, Any] = {"macros": self.macros, "weights": self.weights, "count": self.count}
        own["model"] = digest(self.model) if self.model else None
        return self.recipe.spec | own | {"played_by": describe(self.explorer), "seed": self.seed}

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.weights,) if self.weights else ()

    def run(self, workspace: Workspace) -> Outcome:
        world = self.recipe.env.world
        visits = np.zeros(len(world.cells) if world else 0)

        def count_visits(batch: WorldBatch, members: np.ndarray) -> None:
            np.add.at(visits, batch.states[members], 1)

        with self.recipe.build(self.macros, self.seed, workspace) as (training, learner):
            policy: Policy = learner
            if self.model:
                from longstride.learners.sb3 import open_model

                policy = open_model(self.model, training.device)
            elif self.weights:
                learner.load(safetensors.numpy.load(workspace.inputs[self.weights]))
            elif world:
                table = np.eye(training.n_choices)[world.exploit]
                learner.load({"observations": world.observations, "q": table})
            training = dataclasses.replace(training, explorer=self.explorer)
            watch = count_visits if world else None
            played = play_episodes(training, policy, self.count, explores=True, watch=watch)
            result: dict[str, Any] = {"played": self.count}
            if world:
                result["visits"] = (world.sum_by_cell(visits) / self.count).tolist()
                if world.facing is None:
                    greedy = policy.predict(world.observations)[0].argmax(axis=1)
                    result["greedy"] = world.sum_by_cell(greedy).astype(int).tolist()
        traces = Traces(
            np.concatenate([each.exploring for each in played]),
            np.concatenate([each.choices for each in played]),
            np.concatenate([each.rewards for each in played]),
            np.array([len(each.choices) for each in played]),
        )
        return Outcome(result, {TRACES: traces.to_bytes()})


@dataclass(frozen=True)
class LoggedEpisodes(Job):
    traces: Traces

    def spec(self) -> dict[str, Any]:
        return {"traces": [digest(column.tobytes()) for column in self.traces]}

    def run(self, workspace: Workspace) -> Outcome:
        return Outcome({"played": len(self.traces.lengths)}, {TRACES: self.traces.to_bytes()})
