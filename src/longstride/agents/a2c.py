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
    """The A2C learner, which takes one gradient step on each rollout and then discards it."""

    def update(self, rollout: Rollout, rate: float) -> Update:
        """Take one gradient step on the whole rollout, at the learning rate `rate`.

        With `pace=step`, a rollout may stand for several of the plain agent's, and then gets one
        gradient step for each of those rollouts.
        """
        for _ in rollout.plain_sizes:
            samples, diagnostics = self.differentiate(rollout)
            self.network.optimizer_step(rate)
        return Update(len(rollout.plain_sizes), samples, diagnostics)

    def differentiate(self, rollout: Rollout) -> tuple[Samples, dict[str, float]]:
        """Compute the gradient of the loss on a rollout, and store it in the network.

        Return the rollout's samples, and a dictionary with the value loss and the entropy.
        """
        inputs, samples = self.network.to_device(flat(rollout.inputs)), self.samples(rollout)
        value_loss, entropy = set_gradient(self.network, inputs, samples, self.coefficients)
        return samples, {"value_loss": value_loss, "entropy": entropy}

    def diagnostics(self, rollout: Rollout, update: Update) -> dict[str, float]:
        """Return an update's statistics by name, adding the KL divergence from the old policy.

        `update` is what the method `update` has just returned for this `rollout`. The divergence
        takes one more forward pass, since A2C's update never evaluates the new policy.
        """
        samples, rows = update.samples, np.arange(len(update.samples.returns))
        old_log_probs = log_likelihoods(flat(rollout.outputs), samples, rows)
        log_probs = log_likelihoods(self.network.predict(flat(rollout.inputs)), samples, rows)
        approx_kl, _ = policy_change(log_probs, old_log_probs, rows, math.inf)
        return super().diagnostics(rollout, update) | {"approx_kl": approx_kl}


@compiled_update
def set_gradient(
    network: Network, inputs: Any, samples: Samples, coefficients: Coefficients
) -> tuple[float, float]:
    """Store the gradient of A2C's loss on all the samples in the network.

    Return the value loss and the policy's mean entropy.
    """
    rows = np.arange(len(samples.returns))
    outputs, tape = network.forward(inputs, rows)
    advantages = advantages_of(samples, rows, coefficients.normalize_advantage)
    gradients, value_loss, entropy = gradients_of_loss(
        outputs, samples, rows, advantages, coefficients
    )
    network.backward(tape, gradients)
    return value_loss, entropy
