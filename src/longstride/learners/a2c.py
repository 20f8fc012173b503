"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each rollout."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from longstride.learners.by_hand import log_softmax, policy_gradient
from longstride.learners.on_policy import (
    OnPolicy,
    Rollout,
    Samples,
    entropy,
    log_policy,
    normalized,
    of_choices,
)
from longstride.learners.settings import A2CSettings


def a2c_loss(rollout: Rollout, samples: Samples[Tensor], settings: A2CSettings) -> Tensor:
    """-mean(A log pi(a|s)) + vf_coef mean((R - V(s))^2) - ent_coef mean(entropy of pi(.|s))"""
    choices, masks, advantages, returns = samples
    if settings.normalize_advantage:
        advantages = normalized(advantages)
    log_probabilities = log_policy(torch.cat(rollout.logits), masks)
    return (
        -(advantages * of_choices(log_probabilities, choices)).mean()
        + settings.vf_coef * mse_loss(torch.cat(rollout.values), returns)
        - settings.ent_coef * entropy(log_probabilities)
    )


class A2C(OnPolicy[A2CSettings]):
    keeps_acting_graph = True

    def update(self, rollout: Rollout, progress: float) -> None:
        self.optimizer.gradient.zero_()
        self.differentiate(rollout)
        self.optimizer.step(progress)

    def differentiate(self, rollout: Rollout) -> None:
        """Give the network the gradient of `a2c_loss`."""
        samples = self.samples(rollout)
        if self.by_hand:
            self._differentiate_by_hand(np.concatenate(rollout.observations), samples)
        else:
            a2c_loss(rollout, self.tensors(samples), self.settings).backward()

    def _differentiate_by_hand(
        self, observations: np.ndarray, samples: Samples[np.ndarray]
    ) -> None:
        choices, masks, advantages, returns = samples
        if self.settings.normalize_advantage:
            advantages = normalized(advantages)
        log_probabilities = log_softmax(self.policy(observations), masks)
        self.policy.backward(
            policy_gradient(log_probabilities, choices, advantages, self.settings.ent_coef)
        )
        self.value_gradient(observations, returns)
