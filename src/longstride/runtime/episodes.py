"""The trials of the `behavior` command, which produce traces and no score.

A trace lists, for each decision of an episode, the action, the reward, and whether the agent was
exploring. Traces come from playing a policy under an explorer, or from a file of the user's.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from longstride.agents.episodes import play_episodes
from longstride.agents.trainer import RunConfig, load_weights
from longstride.envs.box_scale import scale_of
from longstride.envs.worlds import WorldBatch
from longstride.runtime.record import Measures
from longstride.runtime.stored import stored_config
from longstride.runtime.training import heartbeat, imports_of, new_trainer
from longstride.runtime.trial import Outcome, Spec, Workspace
from longstride.staleness import digest
from longstride.stats.traces import Traces

TRACES = "traces.npz"


@dataclass(frozen=True)
class EpisodesSpec(Spec):
    """A trial that plays `count` episodes of a fixed policy under an explorer, and saves traces.

    On a built-in grid world it also measures the visits to each cell and the greedy actions.
    """

    config: RunConfig  # the run's configuration, with the explorer and the seed to play with
    weights: str | None  # an earlier trial's file; None for a grid world's built-in policy
    count: int
    model: bytes | None = None  # a saved Stable-Baselines3 model, to play in place of weights
    statistics: bytes | None = None  # the contents of that model's VecNormalize file
    trust: bool = False  # whether those two files may name any code

    def stored(self) -> dict[str, Any]:
        files = {"model": self.model, "statistics": self.statistics}
        digests = {name: content and digest(content) for name, content in files.items()}
        return stored_config(self.config) | digests | {"weights": self.weights, "count": self.count}

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.weights,) if self.weights else ()

    @property
    def imports(self) -> tuple[str, ...]:
        return imports_of(self.config)

    def run(self, workspace: Workspace) -> Outcome:
        beat = heartbeat(workspace, 0.0)
        world = self.config.env.world
        visits = np.zeros(len(world.cells) if world else 0)

        def count_visits(batch: WorldBatch, members: np.ndarray) -> None:
            np.add.at(visits, batch.states[members], 1)
            beat()

        with new_trainer(self.config, workspace) as (config, trainer):
            policy = trainer.policy
            if self.model:
                from longstride.integrations.sb3_saved import open_model

                policy = open_model(self.model, self.statistics, config.device, trust=self.trust)
            elif self.weights:
                load_weights(trainer, workspace.files[self.weights])
            elif world:
                table = np.eye(config.n_choices)[world.exploit]
                trainer.load({"observations": world.observations, "q": table})
            watch = count_visits if world else beat
            episodes = play_episodes(
                config, policy, self.count, explorer=config.explorer, watch=watch
            )
            measures = Measures(played=self.count)
            if world:
                by_cell = world.sum_by_cell(visits) / self.count
                measures = dataclasses.replace(measures, visits=by_cell.tolist())
            if world and world.facing is None:
                greedy = world.sum_by_cell(policy.predict(world.observations).distribution.mode())
                measures = dataclasses.replace(measures, greedy=greedy.astype(int).tolist())
        traces = Traces(
            np.concatenate([each.exploring for each in episodes]),
            _as_indices(np.concatenate([each.actions for each in episodes]), self.config),
            np.concatenate([each.rewards for each in episodes]),
            np.array([len(each.actions) for each in episodes]),
        )
        return Outcome(measures, {TRACES: traces.to_bytes()})


def _as_indices(actions: np.ndarray, config: RunConfig) -> np.ndarray:
    """Return actions as integer labels. Discrete actions are returned unchanged.

    Each dimension of a Box is cut into thirds, and continuous actions that fall in the same thirds
    get the same label. The analyses count how often each action is taken, and an exact continuous
    action is never taken twice.
    """
    if (box := config.layout.box) is None:
        return actions
    centre, radius, _ = scale_of(box)
    offsets = actions[:, : len(centre)] - centre
    thirds = np.sign(offsets) * (np.abs(offsets) > radius / 3)
    return np.unique(thirds, axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True)
class LoggedSpec(Spec):
    """A trial that only stores traces which the user logged elsewhere, so they can be analysed."""

    traces: Traces

    def stored(self) -> dict[str, Any]:
        return {"traces": [digest(column.tobytes()) for column in self.traces]}

    def run(self, workspace: Workspace) -> Outcome:
        return Outcome(Measures(played=len(self.traces.lengths)), {TRACES: self.traces.to_bytes()})
