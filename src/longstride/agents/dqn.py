"""Deep Q-learning (Mnih et al. 2015), with Double DQN (van Hasselt et al. 2016) as an option.

    loss = mean(huber(Q(s, a) - r - discount Q'(s', a')))

Q' is the target network. The action a' is the best by Q', or by Q with `double_q`.
"""

import contextlib
import math
from collections.abc import Generator
from typing import Any

import numpy as np

from longstride.agents.compiled import compiled, compiled_update
from longstride.agents.engine import Network, new_network, refuse_if_diverged
from longstride.agents.log import TrainingLog
from longstride.agents.normalization import Normalizer
from longstride.agents.off_policy import experiences
from longstride.agents.pace import Pace
from longstride.agents.policy import Policy, QPolicy
from longstride.agents.replay import Replay, Replayed
from longstride.agents.settings import DQNSettings
from longstride.agents.trainer import Arrays, Training
from longstride.seeds import generator

_MOST_NUMBERS = 2**18  # in the observations of the minibatches that leave the replay together


class DQN:
    def __init__(self, training: Training[DQNSettings]) -> None:
        self.training, self.settings = training, training.settings
        self.network = new_network(training)
        self.target = self.network.frozen_copy()
        self.normalizer = Normalizer(training)
        self.policy: Policy = QPolicy(self.q_values)

    def train(self, log: TrainingLog) -> Generator[Policy, None, None]:
        settings, normalizer = self.settings, self.normalizer
        capacity = min(settings.buffer_size, log.total_steps + settings.n_envs)
        replay = Replay(capacity, self.training)
        rng = generator(self.training.seed, "learner", log.env_steps)
        # A checkpoint has no replay, so a resumed trial first gathers some with its own policy.
        refill = min(settings.learning_starts, capacity) // 10 if log.steps else 0
        copies = log.steps // settings.target_update_interval
        at_once = max(1, _MOST_NUMBERS // (settings.batch_size * math.prod(replay.shape)))
        pace = Pace(settings, log)
        stream = experiences(self.training, log, self.q_values, settings.learning_starts)
        with contextlib.closing(stream):
            for observations, choices, step in stream:
                following = normalizer.packed(step.next_observations)
                replay.add(normalizer.packed(observations), choices, step, following)
                normalizer.count_observations(observations)
                normalizer.count_rewards(step.rewards[None], step.discounts[None], step.ends[None])
                # Macros make the counter jump, so ask whether it has passed a multiple.
                if (due := log.steps // settings.target_update_interval) > copies:
                    copies = due
                    self.copy_to_target()
                updates = pace.updates(settings.train_freq, settings.learning_starts)
                if updates and len(replay) >= refill:
                    count = updates * settings.gradient_steps
                    for done in range(0, count, at_once):
                        size = min(at_once, count - done) * settings.batch_size
                        batches = replay.take(rng.integers(len(replay), size=size))
                        self.update(batches, settings.rate_at(log.progress))
                    log.record_gradient_steps(count)
                    refuse_if_diverged(self.network)
                yield self.policy

    def update(self, raw: Replayed, rate: float) -> None:
        """Learn from minibatches. The replay keeps raw values, so the latest statistics apply."""
        standardized, settings = self.normalizer.standardized, self.settings
        gradient_steps(
            self.network,
            self.target,
            self.network.put(standardized(raw.observations)),
            standardized(raw.next_observations),
            (raw.choices, self.normalizer.rewards(raw.rewards), raw.discounts, raw.next_masks),
            settings.batch_size,
            settings.double_q,
            rate,
        )

    def copy_to_target(self) -> None:
        self.target = self.network.frozen_copy()

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        table = self.network.predict(self.normalizer.inputs(observations))
        return self.normalizer.raw_values(table)

    def weights(self) -> Arrays:
        return self.network.arrays() | self.normalizer.state()

    def state(self) -> Arrays:
        target = {f"target.{name}": each for name, each in self.target.arrays().items()}
        return self.weights() | target | self.network.optimizer_state()

    def load(self, arrays: Arrays) -> None:
        self.network.load(arrays)
        self.normalizer.load(arrays)
        if "optimizer.steps" in arrays:
            self.target.load({name: arrays[f"target.{name}"] for name in self.target.arrays()})


@compiled_update
def gradient_steps(
    network: Network,
    target: Network,
    inputs: Any,
    next_inputs: np.ndarray,
    outcomes: tuple[np.ndarray, ...],
    batch_size: int,
    double_q: bool,
    rate: float,
) -> None:
    for start in range(0, len(next_inputs), batch_size):
        following = next_inputs[start : start + batch_size]
        next_values = target.predict(following)
        ranking = network.predict(following) if double_q else next_values
        values, tape = network.forward(inputs, np.arange(start, start + len(following)))
        network.backward(tape, _slopes(values, next_values, ranking, outcomes, start))
        network.descend(rate)


@compiled
def _slopes(
    values: np.ndarray,
    next_values: np.ndarray,
    ranking: np.ndarray,
    outcomes: tuple[np.ndarray, ...],
    start: int,
) -> np.ndarray:
    """Return the loss's slope in each Q-value. Huber's is the error, clipped to [-1, 1]."""
    choices, rewards, discounts, next_masks = outcomes
    slopes = np.zeros(values.shape, np.float32)
    for i in range(len(values)):
        row, best, highest = start + i, 0, -np.inf
        for j in range(values.shape[1]):
            if next_masks[row, j] and ranking[i, j] > highest:
                best, highest = j, ranking[i, j]
        error = values[i, choices[row]] - rewards[row] - discounts[row] * next_values[i, best]
        slopes[i, choices[row]] = (1 if error > 1 else -1 if error < -1 else error) / len(values)
    return slopes
