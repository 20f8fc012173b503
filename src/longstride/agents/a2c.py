"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each rollout.

loss = -mean(A log pi(a|s)) + vf_coef mean((R - V(s))^2) - ent_coef mean(H(pi(.|s)))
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
from longstride.agents.compiled import compiled_update
from longstride.agents.engine import Network
from longstride.agents.on_policy import OnPolicy, Rollout, Update, flat
from longstride.agents.on_policy_diagnostics import policy_change
from longstride.agents.settings import A2CSettings


class A2C(OnPolicy[A2CSettings]):
    def update(self, rollout: Rollout, rate: float) -> Update:
        for _ in rollout.plain_sizes:
            samples, measures = self.differentiate(rollout)
            self.network.optimizer_step(rate)
        return Update(len(rollout.plain_sizes), samples, measures)

    def differentiate(self, rollout: Rollout) -> tuple[Samples, dict[str, float]]:
        """Set the network's gradient. Return the samples, with their value loss and entropy."""
        inputs, samples = self.network.put(flat(rollout.inputs)), self.samples(rollout)
        value_loss, entropy = set_gradient(self.network, inputs, samples, self.coefficients)
        return samples, {"value_loss": value_loss, "entropy": entropy}

    def diagnostics(self, rollout: Rollout, update: Update) -> dict[str, float]:
        """Add the KL divergence, which needs one more pass: A2C never sees the policy it made."""
        samples, rows = update.samples, np.arange(len(update.samples.returns))
        old_log_probs = log_likelihoods(flat(rollout.outputs), samples, rows)
        log_probs = log_likelihoods(self.network.predict(flat(rollout.inputs)), samples, rows)
        approx_kl, _ = policy_change(log_probs, old_log_probs, rows, math.inf)
        return super().diagnostics(rollout, update) | {"approx_kl": approx_kl}


@compiled_update
def set_gradient(
    network: Network, inputs: Any, samples: Samples, coefficients: Coefficients
) -> tuple[float, float]:
    """Set the gradient of the loss on all the samples, and return the value loss and entropy."""
    rows = np.arange(len(samples.returns))
    outputs, tape = network.forward(inputs, rows)
    weights = advantages_of(samples, rows, coefficients.normalize_advantage)
    gradients, value_loss, entropy = gradients_of_loss(
        outputs, samples, rows, weights, coefficients
    )
    network.backward(tape, gradients)
    return value_loss, entropy
