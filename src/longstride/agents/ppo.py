"""Proximal policy optimisation (Schulman et al. 2017): several clipped passes over each rollout.

loss = -mean(min(ratio A, clip(ratio) A)) + A2C's value and entropy terms
"""

import math
from typing import Any

import numpy as np

from longstride.agents.actor_critic import (
    Coefficients,
    Samples,
    advantages_of,
    gradients_of_loss,
    log_likelihoods,
)
from longstride.agents.compiled import compiled, compiled_update
from longstride.agents.engine import Network
from longstride.agents.on_policy import OnPolicy, Rollout, flat
from longstride.agents.pace import minibatch_bounds
from longstride.agents.settings import PPOSettings


class PPO(OnPolicy[PPOSettings]):
    def update(self, rollout: Rollout, rate: float) -> int:
        settings, samples, steps = self.settings, self.samples(rollout), 0
        every = np.arange(len(samples.returns))
        old_log_probs = log_likelihoods(flat(rollout.outputs), samples, every)
        inputs = self.network.put(flat(rollout.inputs))
        for plain_size in rollout.plain_sizes:
            orders = self.rng.permuted(np.tile(every, (settings.n_epochs, 1)), axis=1)
            bounds = minibatch_bounds(len(every), plain_size, settings.batch_size)
            loss = self.coefficients, float(settings.clip_range)
            epochs(self.network, inputs, samples, old_log_probs, orders, bounds, *loss, rate)
            steps += len(orders) * len(bounds)
        return steps


@compiled_update
def epochs(
    network: Network,
    inputs: Any,
    samples: Samples,
    old_log_probs: np.ndarray,
    orders: np.ndarray,
    bounds: np.ndarray,
    coefficients: Coefficients,
    clip_range: float,
    rate: float,
) -> None:
    """Step on each minibatch of each order. `old_log_probs` are those of the rollout."""
    for epoch in range(len(orders)):
        for minibatch in range(len(bounds)):
            rows = orders[epoch, bounds[minibatch, 0] : bounds[minibatch, 1]]
            outputs, tape = network.forward(inputs, rows)
            weights = advantages_of(samples, rows, coefficients.normalize_advantage)
            _clip(weights, log_likelihoods(outputs, samples, rows), old_log_probs, rows, clip_range)
            network.backward(tape, gradients_of_loss(outputs, samples, rows, weights, coefficients))
            network.descend(rate)


@compiled
def _clip(
    weights: np.ndarray,
    logs: np.ndarray,
    old_log_probs: np.ndarray,
    rows: np.ndarray,
    clip_range: float,
) -> None:
    """Turn each advantage into the gradient in log pi(a): ratio A, or 0 where it is clipped."""
    for i in range(len(rows)):
        ratio = math.exp(logs[i] - old_log_probs[rows[i]])
        is_clipped = ratio > 1 + clip_range if weights[i] > 0 else ratio < 1 - clip_range
        weights[i] *= 0.0 if is_clipped else ratio
