"""Proximal policy optimisation (Schulman et al. 2017): several clipped passes over each rollout."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from longstride.learners.by_hand import log_softmax, policy_gradient
from longstride.learners.on_policy import (
    A,
    OnPolicy,
    Rollout,
    Samples,
    entropy,
    log_policy,
    normalized,
    of_choices,
)
from longstride.learners.settings import PPOSettings


def ppo_loss(
    logits: Tensor, values: Tensor, old: Tensor, samples: Samples[Tensor], settings: PPOSettings
) -> Tensor:
    """-mean(min(ratio A, clip(ratio) A)), with A2C's value and entropy terms.

    `old` is the log-probability that each choice had when it was played.
    """
    choices, masks, advantages, returns = samples
    if settings.normalize_advantage:
        advantages = normalized(advantages)
    log_probabilities = log_policy(logits, masks)
    ratios = (of_choices(log_probabilities, choices) - old).exp()
    clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)
    return (
        -torch.minimum(ratios * advantages, clipped * advantages).mean()
        + settings.vf_coef * mse_loss(values, returns)
        - settings.ent_coef * entropy(log_probabilities)
    )


class PPO(OnPolicy[PPOSettings]):
    keeps_acting_graph = False

    def update(self, rollout: Rollout, progress: float) -> None:
        (self._update_by_hand if self.by_hand else self._update_by_autograd)(rollout, progress)

    def _update_by_autograd(self, rollout: Rollout, progress: float) -> None:
        samples = self.tensors(self.samples(rollout))
        observations = self.tensor(np.concatenate(rollout.observations))
        old = of_choices(log_policy(torch.cat(rollout.logits), samples.masks), samples.choices)
        for rows in map(self.tensor, self._minibatches(len(old))):
            logits, values = self.network(observations.index_select(0, rows))
            loss = ppo_loss(logits, values, old[rows], _take(samples, rows), self.settings)
            self.optimizer.minimize(loss, progress)

    def _update_by_hand(self, rollout: Rollout, progress: float) -> None:
        samples = self.samples(rollout)
        observations = np.concatenate(rollout.observations)
        played = log_softmax(np.concatenate(rollout.logits), samples.masks)
        old = played[samples.choices, np.arange(len(observations))]
        for rows in self._minibatches(len(old)):
            self._differentiate(observations.take(rows, axis=0), old[rows], _take(samples, rows))
            self.optimizer.step(progress)

    def _differentiate(
        self, observations: np.ndarray, old: np.ndarray, samples: Samples[np.ndarray]
    ) -> None:
        """The gradient of `ppo_loss`. A sample weighs ratio A, or nothing where it is clipped."""
        choices, masks, advantages, returns = samples
        if self.settings.normalize_advantage:
            advantages = normalized(advantages)
        log_probabilities = log_softmax(self.policy(observations), masks)
        ratios = np.exp(log_probabilities[choices, np.arange(len(old))] - old)
        is_free = (ratios - 1) * np.sign(advantages) <= self.settings.clip_range
        weights = ratios * advantages * is_free
        self.policy.backward(
            policy_gradient(log_probabilities, choices, weights, self.settings.ent_coef)
        )
        self.value_gradient(observations, returns)

    def _minibatches(self, n: int) -> Iterator[np.ndarray]:
        size = self.settings.batch_size
        for _ in range(self.settings.n_epochs):
            order = self.rng.permutation(n)
            yield from (order[start : start + size] for start in range(0, n, size))


def _take(samples: Samples[A], rows: A) -> Samples[A]:
    return Samples._make(None if part is None else part[rows] for part in samples)
