"""Stable-Baselines3's algorithms under `pace=step`: its own acting and updates, at our times.

Its plain agent stops at the budget's last step without learning from it, so the last round brings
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


class Recorder:
    """A stand-in for a rollout buffer, which records steps until the rollout's length is known."""

    def __init__(self) -> None:
        self.steps: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self.ending: dict[str, Any] = {}

    def reset(self) -> None:
        pass

    def add(self, *step: Any, **masks: Any) -> None:
        self.steps.append((step, masks))

    def compute_returns_and_advantage(self, **ending: Any) -> None:
        self.ending = ending


class Minibatches(RolloutBuffer):
    """A rollout buffer that gives as many minibatches as a rollout of `plain_size` would."""

    plain_size: int

    def get(self, batch_size: int | None = None) -> Any:
        shuffled: Any = next(super().get())  # the whole rollout
        rows = np.arange(self.buffer_size * self.n_envs)
        bounds = minibatch_bounds(len(rows), self.plain_size, batch_size or self.plain_size)
        for start, stop in bounds:
            yield shuffled._make(_take(part, rows[start:stop]) for part in shuffled)


def _take(part: Any, rows: np.ndarray) -> Any:
    return {key: each[rows] for key, each in part.items()} if isinstance(part, dict) else part[rows]


class PacedOnPolicy(OnPolicyAlgorithm):
    pace: Pace
    longest_choice: int  # in primitive steps
    normalize_advantage: bool
    recorder_class: type
    normalizes: bool  # as the model was made

    def collect_rollouts(
        self, env: VecEnv, callback: Any, rollout_buffer: Any, n_rollout_steps: int, *more: Any
    ) -> bool:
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
        rollout_buffer.compute_returns_and_advantage(**recorder.ending)
        rollout_buffer.plain_size = n_rollout_steps * env.num_envs
        # A single advantage has no standard deviation. Only PPO sees to that in each minibatch.
        size, batch_size = len(recorder.steps) * env.num_envs, getattr(self, "batch_size", None)
        bounds = minibatch_bounds(
            size, rollout_buffer.plain_size, batch_size or rollout_buffer.plain_size
        )
        least = size if isinstance(self, sb3.PPO) else int(np.diff(bounds).min())
        self.normalize_advantage = self.normalizes and least > 1
        return True

    def train(self) -> None:
        for each in _new_rounds(self.pace):
            if self.pace.is_update(each, self.n_steps):
                super().train()


class PacedOffPolicy(OffPolicyAlgorithm):
    """An off-policy mixin that stops acting after every decision, to make any updates due."""

    pace: Pace
    rounds_between_updates: int
    updates_due: int

    def _on_step(self) -> None:
        for each in _new_rounds(self.pace):
            super()._on_step()  # which counts towards the next copy to the target network
            if self.pace.is_update(each, self.rounds_between_updates, self.learning_starts):
                self.updates_due += 1

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self.updates_due:
            super().train(self.updates_due * gradient_steps, batch_size)
        self.updates_due = 0


@contextlib.contextmanager
def paced(model: Any, pace: Pace) -> Iterator[None]:
    """Have a model make its updates by `pace` within the block, and leave it as it was."""
    changes: dict[str, Any] = {"pace": pace}
    mixin: type
    if isinstance(model, OnPolicyAlgorithm):
        mixin, buffer = PacedOnPolicy, copy.copy(model.rollout_buffer)
        # MaskablePPO asserts that it records into its own class of buffer.
        changes["recorder_class"] = _with_mixin(Recorder, buffer)
        buffer.__class__ = _with_mixin(Minibatches, buffer)
        has_strides = model.env.has_attr("longest_choice")  # type: ignore[union-attr]
        longest = model.env.get_attr("longest_choice")[0] if has_strides else 1  # type: ignore[union-attr]
        normalizes = vars(model)["normalize_advantage"]
        changes |= {"rollout_buffer": buffer, "longest_choice": longest}
        changes |= {"normalizes": normalizes, "normalize_advantage": normalizes}
    else:
        mixin, rounds = PacedOffPolicy, model.train_freq.frequency
        changes |= {"train_freq": model.train_freq._replace(frequency=1), "updates_due": 0}
        changes["rounds_between_updates"] = rounds
        if model.gradient_steps == -1:  # one for each step between updates
            changes["gradient_steps"] = rounds * model.n_envs
    kind, before = type(model), {name: vars(model)[name] for name in changes.keys() & vars(model)}
    model.__class__ = _with_mixin(mixin, model)
    vars(model).update(changes)
    try:
        yield
    finally:
        model.__class__ = kind
        for name in changes:
            delattr(model, name)
        vars(model).update(before)


def _with_mixin(mixin: type, instance: Any) -> type:
    return type(type(instance).__name__, (mixin, type(instance)), {})


def _new_rounds(pace: Pace) -> Iterator[int]:
    return (each for each in pace.new_rounds() if each < pace.last_round)
