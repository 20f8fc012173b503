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
from longstride.agents.on_policy import OnPolicy, Rollout, Update, flat
from longstride.agents.on_policy_diagnostics import policy_change
from longstride.agents.pace import minibatch_bounds
from longstride.agents.settings import PPOSettings

_DIAGNOSTICS = ("value_loss", "entropy", "approx_kl", "clip_fraction")


class PPO(OnPolicy[PPOSettings]):
    """The PPO learner, which takes several epochs of minibatch gradient steps on each rollout."""

    def update(self, rollout: Rollout, rate: float) -> Update:
        settings, samples = self.settings, self.samples(rollout)
        clip_range, steps = float(settings.clip_range), 0
        all_rows = np.arange(len(samples.returns))
        old_log_probs = log_likelihoods(flat(rollout.outputs), samples, all_rows)
        inputs = self.network.to_device(flat(rollout.inputs))
        for plain_size in rollout.plain_sizes:
            orders = self.rng.permuted(np.tile(all_rows, (settings.n_epochs, 1)), axis=1)
            bounds = minibatch_bounds(len(all_rows), plain_size, settings.batch_size)
            diagnostics = epochs(
                self.network,
                inputs,
                samples,
                old_log_probs,
                orders,
                bounds,
                self.coefficients,
                clip_range,
                rate,
            )
            steps += len(orders) * len(bounds)
        return Update(steps, samples, dict(zip(_DIAGNOSTICS, diagnostics, strict=True)))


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
) -> tuple[float, float, float, float]:
    """Run PPO's epochs on one rollout, with a gradient step on each minibatch.

    `orders` has a permutation of the samples for each epoch, and `bounds` has each minibatch's
    start and stop in a permutation. Return the value loss, the entropy, the approximate KL
    divergence and the clip fraction. As in Stable-Baselines3, each is a mean over minibatches, and
    the divergence covers only the last epoch.
    """
    value_losses = entropies = kls = clip_fractions = 0.0
    for epoch in range(len(orders)):
        kls = 0.0
        for minibatch in range(len(bounds)):
            rows = orders[epoch, bounds[minibatch, 0] : bounds[minibatch, 1]]
            outputs, tape = network.forward(inputs, rows)
            log_probs = log_likelihoods(outputs, samples, rows)
            weights = advantages_of(samples, rows, coefficients.normalize_advantage)
            _clip(weights, log_probs, old_log_probs, rows, clip_range)
            gradients, value_loss, entropy = gradients_of_loss(
                outputs, samples, rows, weights, coefficients
            )
            network.backward(tape, gradients)
            network.optimizer_step(rate)

            kl, clip_fraction = policy_change(log_probs, old_log_probs, rows, clip_range)
            value_losses += value_loss
            entropies += entropy
            kls += kl
            clip_fractions += clip_fraction
    steps = len(orders) * len(bounds)
    return value_losses / steps, entropies / steps, kls / len(bounds), clip_fractions / steps


@compiled
def _clip(
    weights: np.ndarray,
    log_probs: np.ndarray,
    old_log_probs: np.ndarray,
    rows: np.ndarray,
    clip_range: float,
) -> None:
    """Turn each advantage A in `weights`, in place, into its weight in PPO's policy gradient.

    That weight is the clipped objective's derivative with respect to log pi(a). It is ratio * A, or
    0 where the ratio is clipped.
    """
    for i in range(len(rows)):
        ratio = math.exp(log_probs[i] - old_log_probs[rows[i]])
        is_clipped = ratio > 1 + clip_range if weights[i] > 0 else ratio < 1 - clip_range
        weights[i] *= 0.0 if is_clipped else ratio
