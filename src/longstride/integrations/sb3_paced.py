"""Stable-Baselines3's algorithms under `pace=step`: its own acting and updates, at our times.

Its plain agent stops at the budget's last step without learning from it, so the last round brings
no update here either.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from longstride.agents.pace import Pace, minibatch_slices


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
        for each in minibatch_slices(len(rows), self.plain_size, batch_size or self.plain_size):
            yield shuffled._make(_take(part, rows[each]) for part in shuffled)


class _DictMinibatches(Minibatches, DictRolloutBuffer):
    pass


def _take(part: Any, rows: np.ndarray) -> Any:
    return {key: each[rows] for key, each in part.items()} if isinstance(part, dict) else part[rows]


class PacedOnPolicy(OnPolicyAlgorithm):
    pace: Pace
    longest_choice: int  # in primitive steps
    normalize_advantage: bool
    recorder_class: type = Recorder
    buffer_class: type = Minibatches
    dict_buffer_class: type = _DictMinibatches

    def __init__(self, policy: Any, env: VecEnv, **arguments: Any) -> None:
        is_dict = isinstance(env.observation_space, spaces.Dict)
        buffer = self.dict_buffer_class if is_dict else self.buffer_class
        super().__init__(policy, env, rollout_buffer_class=buffer, **arguments)
        self._normalizes = self.normalize_advantage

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
        # A single advantage has no standard deviation.
        self.normalize_advantage = self._normalizes and len(recorder.steps) * env.num_envs > 1
        return True

    def train(self) -> None:
        for each in _new_rounds(self.pace):
            if self.pace.is_update(each, self.n_steps):
                super().train()


class PacedA2C(PacedOnPolicy, sb3.A2C):
    pass


class PacedPPO(PacedOnPolicy, sb3.PPO):
    pass


class PacedOffPolicy(OffPolicyAlgorithm):
    """An off-policy mixin that stops acting after every decision, to make any updates due."""

    pace: Pace

    def __init__(
        self, policy: Any, env: VecEnv, *, train_freq: int, gradient_steps: int, **arguments: Any
    ) -> None:
        if gradient_steps == -1:  # one for each step between updates
            gradient_steps = train_freq * env.num_envs
        super().__init__(policy, env, train_freq=1, gradient_steps=gradient_steps, **arguments)
        self._rounds_between_updates = train_freq
        self._updates_due = 0

    def _on_step(self) -> None:
        for each in _new_rounds(self.pace):
            super()._on_step()  # which counts towards the next copy to the target network
            if self.pace.is_update(each, self._rounds_between_updates, self.learning_starts):
                self._updates_due += 1

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self._updates_due:
            super().train(self._updates_due * gradient_steps, batch_size)
        self._updates_due = 0


class PacedDQN(PacedOffPolicy, sb3.DQN):
    pass


class PacedSAC(PacedOffPolicy, sb3.SAC):
    pass


class PacedTD3(PacedOffPolicy, sb3.TD3):
    pass


def _new_rounds(pace: Pace) -> Iterator[int]:
    return (each for each in pace.new_rounds() if each < pace.last_round)
