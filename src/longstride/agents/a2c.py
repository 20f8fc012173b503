"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each rollout.

loss = -mean(A log pi(a|s)) + vf_coef mean((R - V(s))^2) - ent_coef mean(H(pi(.|s)))
"""

from typing import Any

import numpy as np

from longstride.agents.actor_critic import Coefficients, Samples, advantages_of, gradients_of_loss
from longstride.agents.compiled import compiled_update
from longstride.agents.engine import Network
from longstride.agents.on_policy import OnPolicy, Rollout, flat
from longstride.agents.settings import A2CSettings


class A2C(OnPolicy[A2CSettings]):
    def update(self, rollout: Rollout, rate: float) -> int:
        for _ in rollout.plain_sizes:
            self.differentiate(rollout)
            self.network.descend(rate)
        return len(rollout.plain_sizes)

    def differentiate(self, rollout: Rollout) -> None:
        inputs = self.network.put(flat(rollout.inputs))
        set_gradient(self.network, inputs, self.samples(rollout), self.coefficients)


@compiled_update
def set_gradient(
    network: Network, inputs: Any, samples: Samples, coefficients: Coefficients
) -> None:
    rows = np.arange(len(samples.returns))
    outputs, tape = network.forward(inputs, rows)
    weights = advantages_of(samples, rows, coefficients.normalize_advantage)
    network.backward(tape, gradients_of_loss(outputs, samples, rows, weights, coefficients))
