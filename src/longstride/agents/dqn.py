"""Deep Q-learning (Mnih et al. 2015), with Double DQN (van Hasselt et al. 2016) as an option."""

import contextlib
import copy
from collections.abc import Generator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from longstride.agents import networks
from longstride.agents.engine import Loss, masked, of_choices
from longstride.agents.fast import dqn_gradient
from longstride.agents.log import TrainingLog
from longstride.agents.normalization import Normalizer
from longstride.agents.off_policy import experiences
from longstride.agents.optimizer import Optimizer
from longstride.agents.pace import Pace
from longstride.agents.policy import Policy, QPolicy
from longstride.agents.replay import Replay, Replayed
from longstride.agents.settings import DQNSettings
from longstride.agents.trainer import Arrays, Training
from longstride.seeds import generator


def dqn_loss(values: Tensor, choices: Tensor, targets: Tensor) -> Tensor:
    """Return mean(huber(Q(s, a) - target))."""
    return smooth_l1_loss(of_choices(values, choices), targets)


DQN_LOSS = Loss(dqn_loss, dqn_gradient)


class DQN:
    def __init__(self, training: Training[DQNSettings]) -> None:
        self.training = training
        self.settings = training.settings
        trunk, neck, sizes = networks.torso(training.env.layout, training.settings)
        head = networks.mlp([*sizes, training.n_choices], nn.ReLU)
        self.network = nn.Sequential(nn.Sequential(trunk, neck), head)
        networks.place(self.network, training.device)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = Optimizer(self.network, training.settings)
        self.normalizer = Normalizer(training)
        self.policy: Policy = QPolicy(self.q_values)
        self._both = nn.ModuleDict({"network": self.network, "target": self.target})
        self.engine = networks.engine_for(trunk, neck, [head], training)
        (target_trunk, target_neck), target_head = cast(Any, self.target)
        self._target_engine = networks.engine_for(
            target_trunk, target_neck, [target_head], training
        )

    def update(self, replayed: Replayed[np.ndarray], progress: float) -> None:
        """Take a gradient step towards r + discount Q'(s', a').

        Q' is the target network. The action a' is the best by Q', or by Q with `double_q`.
        """
        batch = Replayed._make(None if part is None else self.engine.put(part) for part in replayed)
        [next_values] = self._target_engine.predict(batch.next_observations)
        ranking = next_values
        if self.settings.double_q:
            [ranking] = self.engine.predict(batch.next_observations)
        best = masked(ranking, batch.next_masks, -np.inf).argmax(1)
        targets = batch.rewards + batch.discounts * of_choices(next_values, best)

        self.optimizer.zero_gradient()
        outputs = self.engine.forward(batch.observations)
        self.engine.backward(DQN_LOSS, outputs, batch.choices, targets)
        self.optimizer.step(progress)

    def train(self, log: TrainingLog) -> Generator[Policy, None, None]:
        settings, layout = self.settings, self.training.env.layout
        capacity = min(settings.buffer_size, log.total_steps + settings.n_envs)
        replay = Replay(capacity, layout, self.training.n_choices, settings.action_masks)
        rng = generator(self.training.seed, "learner", log.env_steps)
        # A checkpoint has no replay, so a resumed trial first gathers some with its own policy.
        refill = min(settings.learning_starts, capacity) // 10 if log.steps else 0
        copies = log.steps // settings.target_update_interval
        pace = Pace(settings, log)
        stream = experiences(self.training, log, self.q_values, settings.learning_starts)
        with contextlib.closing(stream):
            for experience in stream:
                replay.add(experience)
                self.normalizer.count_observations(experience.observations)
                self.normalizer.count_rewards(experience.outcome)
                # Macros make the counter jump, so ask whether it has passed a multiple.
                if (due := log.steps // settings.target_update_interval) > copies:
                    copies = due
                    self.copy_to_target()
                updates = pace.updates(settings.train_freq, settings.learning_starts)
                if updates and len(replay) >= refill:
                    count = updates * settings.gradient_steps
                    for rows in rng.integers(len(replay), size=(count, settings.batch_size)):
                        self.update(self._normalized(replay.take(rows)), log.progress)
                    log.record_gradient_steps(count)
                    self.optimizer.check()
                yield self.policy

    @torch.no_grad()
    def copy_to_target(self) -> None:
        for target, online in zip(self.target.parameters(), self.network.parameters(), strict=True):
            target.copy_(online)

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        [table] = self.engine.predict(self.engine.put(self.normalizer.observations(observations)))
        return self.normalizer.raw_values(self.engine.get(table))

    def weights(self) -> Arrays:
        return networks.arrays_of(self.network) | self.normalizer.state()

    def state(self) -> Arrays:
        return networks.arrays_of(self._both) | self.optimizer.state() | self.normalizer.state()

    def load(self, arrays: Arrays) -> None:
        is_state = "optimizer.steps" in arrays
        networks.load_arrays(self._both if is_state else self.network, arrays)
        self.optimizer.load(arrays)
        self.normalizer.load(arrays)

    def _normalized(self, raw: Replayed[np.ndarray]) -> Replayed[np.ndarray]:
        """Normalise a batch. The replay keeps raw values so that the latest statistics apply."""
        if not (self.settings.normalize or self.settings.normalize_reward):
            return raw
        return raw._replace(
            observations=self.normalizer.observations(raw.observations),
            rewards=self.normalizer.rewards(raw.rewards),
            next_observations=self.normalizer.observations(raw.next_observations),
        )
