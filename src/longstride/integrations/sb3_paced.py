"""Make Stable-Baselines3's algorithms update on a schedule of primitive steps (`pace=step`).

SB3 counts decisions, so an agent whose decisions last several steps would get fewer updates than
the plain agent, which has no strides. The mixins here keep SB3's own code for acting and for
updating, and change only when each runs. Time is counted in rounds, where a round is one primitive
step in each environment, on average (see `agents/pace.py`).

SB3's plain agent stops at the budget's last step without learning from it, so the last round brings
no update here either.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from longstride.agents.pace import Pace, minibatch_bounds


class RolloutRecorder:
    """A stand-in for a rollout buffer, which records steps until the rollout's length is known."""

    def __init__(self) -> None:
        self.steps: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self.bootstrap_arguments: dict[str, Any] = {}

    def reset(self) -> None:
        pass

    def add(self, *step: Any, **masks: Any) -> None:
        self.steps.append((step, masks))

    def compute_returns_and_advantage(self, **arguments: Any) -> None:
        """Store the last values and end flags, to be passed to the real buffer later."""
        self.bootstrap_arguments = arguments


class PacedRolloutBuffer(RolloutBuffer):
    """A rollout buffer that splits its data into as many minibatches as the plain agent's does."""

    plain_size: int  # the number of transitions in the plain agent's rollout

    def get(self, batch_size: int | None = None) -> Any:
        """Yield shuffled minibatches, with `batch_size` scaled by this rollout's relative size."""
        shuffled: Any = next(super().get())  # the whole rollout
        rows = np.arange(self.buffer_size * self.n_envs)
        bounds = minibatch_bounds(len(rows), self.plain_size, batch_size or self.plain_size)
        for start, stop in bounds:
            yield shuffled._make(_take(part, rows[start:stop]) for part in shuffled)


def _take(part: Any, rows: np.ndarray) -> Any:
    """Select rows from a tensor, or from each tensor of a Dict observation."""
    return {key: each[rows] for key, each in part.items()} if isinstance(part, dict) else part[rows]


class PacedOnPolicy(OnPolicyAlgorithm):
    """A mixin for on-policy algorithms that measures rollouts in rounds, and not in decisions."""

    pace: Pace
    longest_choice: int  # the most primitive steps that one decision can take
    normalize_advantage: bool
    recorder_class: type
    wants_normalized_advantage: bool  # the model's original `normalize_advantage`

    def collect_rollouts(
        self, env: VecEnv, callback: Any, rollout_buffer: Any, n_rollout_steps: int, *more: Any
    ) -> bool:
        """Act until the round in which the plain agent's rollout ends, and fill the buffer.

        The number of decisions isn't known in advance, so they are recorded first, and the buffer
        is then resized to hold them.
        """
        recorder = self.recorder_class()
        end = min(self.pace.end_of_rollout(n_rollout_steps), self.pace.last_round)
        while (rounds_left := end - self.pace.round) > 0:
            # Only the last of this many decisions can reach the end.
            decisions = max(1, (rounds_left - 1) // self.longest_choice)
            super().collect_rollouts(env, callback, recorder, decisions, *more)
        rollout_buffer.buffer_size = len(recorder.steps)
        rollout_buffer.reset()
        for step, masks in recorder.steps:
            rollout_buffer.add(*step, **masks)
        rollout_buffer.compute_returns_and_advantage(**recorder.bootstrap_arguments)
        rollout_buffer.plain_size = n_rollout_steps * env.num_envs
        # A single advantage has no standard deviation, so it can't be normalised. PPO checks
        # each minibatch for that itself, but the other algorithms don't.
        size, batch_size = len(recorder.steps) * env.num_envs, getattr(self, "batch_size", None)
        bounds = minibatch_bounds(
            size, rollout_buffer.plain_size, batch_size or rollout_buffer.plain_size
        )
        smallest = size if isinstance(self, sb3.PPO) else int(np.diff(bounds).min())
        self.normalize_advantage = self.wants_normalized_advantage and smallest > 1
        return True

    def train(self) -> None:
        """Run SB3's update once for each plain-agent rollout that has ended since the last call."""
        for round_ in _new_rounds(self.pace):
            if self.pace.is_update(round_, self.n_steps):
                super().train()


class PacedOffPolicy(OffPolicyAlgorithm):
    """An off-policy mixin that stops acting after every decision, to make any updates due."""

    pace: Pace
    rounds_between_updates: int
    updates_due: int

    def _on_step(self) -> None:
        """Run SB3's per-step bookkeeping once for each new round, and count the updates due."""
        for round_ in _new_rounds(self.pace):
            super()._on_step()  # DQN counts these calls to time its target network's updates.
            if self.pace.is_update(round_, self.rounds_between_updates, self.learning_starts):
                self.updates_due += 1

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Take `gradient_steps` gradient steps for each update that has fallen due."""
        if self.updates_due:
            super().train(self.updates_due * gradient_steps, batch_size)
        self.updates_due = 0


@contextlib.contextmanager
def paced(model: Any, pace: Pace) -> Iterator[None]:
    """Make an SB3 model update at the times that `pace` gives, for the duration of the block.

    The model's class and attributes are replaced on entry, and restored on exit.
    """
    changes: dict[str, Any] = {"pace": pace}
    mixin: type
    if isinstance(model, OnPolicyAlgorithm):
        mixin, buffer = PacedOnPolicy, copy.copy(model.rollout_buffer)
        # MaskablePPO asserts that it records into its own class of buffer.
        changes["recorder_class"] = _with_mixin(RolloutRecorder, buffer)
        buffer.__class__ = _with_mixin(PacedRolloutBuffer, buffer)
        envs: Any = model.env
        has_strides = envs.has_attr("longest_choice")
        longest = envs.get_attr("longest_choice")[0] if has_strides else 1
        normalizes = vars(model)["normalize_advantage"]
        changes |= {"rollout_buffer": buffer, "longest_choice": longest}
        changes |= {"wants_normalized_advantage": normalizes, "normalize_advantage": normalizes}
    else:
        mixin, rounds = PacedOffPolicy, model.train_freq.frequency
        changes |= {"train_freq": model.train_freq._replace(frequency=1), "updates_due": 0}
        changes["rounds_between_updates"] = rounds
        if model.gradient_steps == -1:  # one for each step between updates
            changes["gradient_steps"] = rounds * model.n_envs
    original_class = type(model)
    original_values = {name: vars(model)[name] for name in changes.keys() & vars(model)}
    model.__class__ = _with_mixin(mixin, model)
    vars(model).update(changes)
    try:
        yield
    finally:
        model.__class__ = original_class
        for name in changes:
            delattr(model, name)
        vars(model).update(original_values)


def _with_mixin(mixin: type, instance: Any) -> type:
    """Return a subclass of the instance's class, of the same name, that `mixin` overrides."""
    return type(type(instance).__name__, (mixin, type(instance)), {})


def _new_rounds(pace: Pace) -> Iterator[int]:
    """Return the rounds completed since the last call, leaving out the budget's final round."""
    return (each for each in pace.new_rounds() if each < pace.last_round)
