"""Deep Q-learning (Mnih et al. 2015), with Double DQN (van Hasselt et al. 2016) as an option."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from longstride.learners import by_hand, networks
from longstride.learners.log import TrainingLog
from longstride.learners.off_policy import experiences
from longstride.learners.on_policy import of_choices
from longstride.learners.optimizer import Optimizer
from longstride.learners.replay import Replay, Replayed
from longstride.learners.settings import DQNSettings
from longstride.learners.training import Arrays, Training, allowed_only
from longstride.seeds import generator


def dqn_loss(
    network: nn.Module, target: nn.Module, batch: Replayed[Tensor], double: bool
) -> Tensor:
    """mean(huber(Q(s, a) - r - discount Q'(s', a'))), where a' is best by Q', or if double by Q."""
    with torch.no_grad():
        next_values = target(batch.next_observations)
        ranking = network(batch.next_observations) if double else next_values
        if batch.next_masks is not None:
            ranking = ranking.masked_fill(~batch.next_masks, -torch.inf)
        targets = batch.rewards + batch.discounts * of_choices(next_values, ranking.argmax(1))
    return smooth_l1_loss(of_choices(network(batch.observations), batch.choices), targets)


class DQN:
    is_stochastic = False

    def __init__(self, training: Training[DQNSettings]) -> None:
        self.training = training
        self.settings = training.settings
        trunk, neck, sizes = networks.torso(training.env.layout, training.settings)
        head = networks.mlp([*sizes, training.n_choices], nn.ReLU)
        self.network = nn.Sequential(nn.Sequential(trunk, neck), head)
        networks.place(self.network, training.device)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = Optimizer(self.network, training.settings)
        self._both = nn.ModuleDict({"network": self.network, "target": self.target})
        self.by_hand = by_hand.applies(trunk, training.device)
        if self.by_hand:
            self._q, self._target_q = by_hand.NumpyMLP(head), by_hand.NumpyMLP(self.target[1])  # type: ignore[arg-type]

    def learn(self, log: TrainingLog, pause: Callable[[], None]) -> None:
        settings, layout = self.settings, self.training.env.layout
        capacity = min(settings.buffer_size, log.budget + settings.n_envs)
        replay = Replay(capacity, layout, self.training.n_choices, settings.action_masks)
        rng = generator(self.training.seed, "learner", log.env_steps)
        # A checkpoint has no replay, so a resumed trial first gathers some with its own policy.
        refill = min(settings.learning_starts, capacity) // 10 if log.steps else 0
        copies = log.steps // settings.target_update_interval
        stream = experiences(self.training, log, self.q_values, settings.learning_starts)
        with contextlib.closing(stream):
            for count, experience in enumerate(stream, 1):
                replay.add(experience)
                # Macros make the counter jump, so ask whether it has passed a multiple.
                if (due := log.steps // settings.target_update_interval) > copies:
                    copies = due
                    self.copy_to_target()
                is_ready = log.steps > settings.learning_starts and len(replay) >= refill
                if is_ready and count % settings.train_freq == 0:
                    shape = (settings.gradient_steps, settings.batch_size)
                    for rows in rng.integers(len(replay), size=shape):
                        self.update(replay.take(rows), log.progress)
                    self.optimizer.check()
                pause()

    def update(self, batch: Replayed[np.ndarray], progress: float) -> None:
        if self.by_hand:
            self._differentiate_by_hand(batch)
            self.optimizer.step(progress)
        else:
            tensors: Any = Replayed._make(
                None if part is None else self._tensor(part) for part in batch
            )
            loss = dqn_loss(self.network, self.target, tensors, self.settings.double_q)
            self.optimizer.minimize(loss, progress)

    def _differentiate_by_hand(self, batch: Replayed[np.ndarray]) -> None:
        """The gradient of `dqn_loss`. Huber's slope is the error, clipped to [-1, 1]."""
        rows = np.arange(len(batch.choices))
        next_values = self._target_q(batch.next_observations)
        ranking = self._q(batch.next_observations) if self.settings.double_q else next_values
        best = allowed_only(ranking, batch.next_masks).argmax(1)
        targets = batch.rewards + batch.discounts * next_values[rows, best]
        values = self._q(batch.observations)
        gradient = np.zeros_like(values)
        gradient[rows, batch.choices] = (values[rows, batch.choices] - targets).clip(-1, 1)
        self._q.backward(gradient / len(rows))

    @torch.no_grad()
    def copy_to_target(self) -> None:
        for stale, fresh in zip(self.target.parameters(), self.network.parameters(), strict=True):
            stale.copy_(fresh)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        if self.by_hand:
            return self._q(observations)
        with torch.no_grad():
            return self.network(self._tensor(observations)).cpu().numpy()

    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = self.q_values(observations)
        return table, table.max(axis=1)

    def weights(self) -> Arrays:
        return networks.arrays_of(self.network)

    def state(self) -> Arrays:
        return networks.arrays_of(self._both) | self.optimizer.state()

    def load(self, arrays: Arrays) -> None:
        is_state = "optimizer.steps" in arrays
        networks.load_arrays(self._both if is_state else self.network, arrays)
        self.optimizer.load(arrays)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return networks.tensor(array, self.training.device)
