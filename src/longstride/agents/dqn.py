"""Deep Q-learning (Mnih et al. 2015), with Double DQN (van Hasselt et al. 2016) as an option.

    loss = mean(huber(Q(s, a) - r - discount Q'(s', a')))

Q' is the target network. The next action a' maximises Q', or Q with the setting `double_q`.
"""

from typing import Any

import numpy as np

from longstride.agents.architecture import Architecture, Head
from longstride.agents.compiled import compiled, compiled_update
from longstride.agents.engine import Network, new_network, refuse_if_diverged
from longstride.agents.off_policy import greedy
from longstride.agents.policy import QPolicy
from longstride.agents.replay import ReplayBatch
from longstride.agents.replay_learner import ReplayLearner, load_target, target_state
from longstride.agents.settings import DQNSettings
from longstride.agents.trainer import Arrays, RunConfig


def q_network(config: RunConfig) -> Architecture:
    """Return the architecture of the Q-network, which has one output for each discrete action."""
    # Saved agents have their weights under these names, which torch's Sequential would give.
    return Architecture((Head("1", config.n_choices),), ("0.0", "0.1"))


class DQN(ReplayLearner[DQNSettings]):
    """The DQN learner, with a Q-network and a target network that is a periodic copy of it."""

    def __init__(self, config: RunConfig[DQNSettings]) -> None:
        super().__init__(config)
        self.network = new_network(config, q_network(config))
        self.target = self.network.frozen_copy()
        self.policy = QPolicy(self.q_values)
        self._greedy = greedy(self.q_values)

    def act(
        self, observations: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each observation's allowed action with the highest Q-value, and that value."""
        return self._greedy(observations, masks)

    def after_step(self, earlier_steps: int, steps: int) -> None:
        """Refresh the target network once every `target_update_interval` steps."""
        # Macros make the step count jump, so test for passing a multiple, not for landing on one.
        interval = self.settings.target_update_interval
        if steps // interval > earlier_steps // interval:
            self.copy_to_target()

    def update(self, batches: ReplayBatch, rate: float) -> dict[str, float]:
        loss, q_value = gradient_steps(
            self.network,
            self.target,
            self.network.to_device(batches.observations),
            batches.next_observations,
            (batches.actions, batches.rewards, batches.discounts, batches.next_masks),
            self.settings.batch_size,
            self.settings.double_q,
            rate,
        )
        refuse_if_diverged(self.network)
        return {"value_loss": loss, "q_value": q_value}

    def copy_to_target(self) -> None:
        self.target = self.network.frozen_copy()

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        """Return the Q-values [observations, choices], in the unit of the unnormalised rewards."""
        normalized = self.network.predict(self.normalizer.inputs(observations))
        return self.normalizer.raw_values(normalized)

    def weights(self) -> Arrays:
        return self.network.arrays() | self.normalizer.state()

    def state(self) -> Arrays:
        target = target_state(self.target)
        return self.weights() | target | self.network.optimizer_state() | self.replay_state()

    def load(self, arrays: Arrays) -> None:
        self.network.load(arrays)
        self.normalizer.load(arrays)
        self.load_replay(arrays)
        load_target(self.target, arrays)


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
) -> tuple[float, float]:
    """Take a gradient step on each minibatch, and return the last one's loss and mean Q-value.

    The minibatches are consecutive runs of `batch_size` rows. `outcomes` has each row's action,
    reward, discount and mask of next actions.
    """
    loss = q_value = 0.0
    for start in range(0, len(next_inputs), batch_size):
        next_batch = next_inputs[start : start + batch_size]
        next_values = target.predict(next_batch)
        ranking = network.predict(next_batch) if double_q else next_values
        values, tape = network.forward(inputs, np.arange(start, start + len(next_batch)))
        gradients, loss, q_value = _huber_loss(values, next_values, ranking, outcomes, start)
        network.backward(tape, gradients)
        network.optimizer_step(rate)
    return loss, q_value


@compiled
def _huber_loss(
    values: np.ndarray,
    next_values: np.ndarray,
    ranking: np.ndarray,
    outcomes: tuple[np.ndarray, ...],
    start: int,
) -> tuple[np.ndarray, float, float]:
    """Return the Huber loss's gradient with respect to the Q-values, the loss, and the mean Q.

    `values` are the online network's at s, and `next_values` the target network's at s'. The next
    action is the allowed one that is highest in `ranking`. The minibatch begins at the row `start`
    of `outcomes`. The gradient of Huber's loss is the TD error, clipped to [-1, 1].
    """
    choices, rewards, discounts, next_masks = outcomes
    gradients, loss, q_value = np.zeros(values.shape, np.float32), 0.0, 0.0
    for i in range(len(values)):
        row, best, highest = start + i, 0, -np.inf
        for j in range(values.shape[1]):
            if next_masks[row, j] and ranking[i, j] > highest:
                best, highest = j, ranking[i, j]
        error = values[i, choices[row]] - rewards[row] - discounts[row] * next_values[i, best]
        clipped = 1 if error > 1 else -1 if error < -1 else error
        gradients[i, choices[row]] = clipped / len(values)
        loss += clipped * (error - clipped / 2)
        q_value += values[i, choices[row]]
    return gradients, loss / len(values), q_value / len(values)
