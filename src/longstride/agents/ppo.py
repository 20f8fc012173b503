"""Proximal policy optimisation (Schulman et al. 2017): several clipped passes over each rollout."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from longstride.agents.engine import Loss, Samples, log_likelihood, take
from longstride.agents.fast import ppo_gradient
from longstride.agents.on_policy import OnPolicy, Rollout, normalized, policy_terms
from longstride.agents.pace import minibatch_slices
from longstride.agents.settings import PPOSettings


def ppo_loss(
    outputs: Tensor, values: Tensor, samples: Samples[Tensor], old: Tensor, settings: PPOSettings
) -> Tensor:
    """Return -mean(min(ratio A, clip(ratio) A)), plus A2C's value and entropy terms.

    `old` is the log-probability that each action had when it was played.
    """
    _, _, advantages, returns = samples
    log_probabilities, entropy = policy_terms(outputs, samples)
    ratios = (log_probabilities - old).exp()
    clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)
    return (
        -torch.minimum(ratios * advantages, clipped * advantages).mean()
        + settings.vf_coef * mse_loss(values.flatten(), returns)
        - settings.ent_coef * entropy
    )


PPO_LOSS = Loss(ppo_loss, ppo_gradient)


class PPO(OnPolicy[PPOSettings]):
    keeps_acting_graph = False

    def update(self, rollout: Rollout, progress: float) -> None:
        samples = self.samples(rollout)
        observations = self.engine.put(np.concatenate(rollout.observations))
        old = log_likelihood(rollout.outputs, samples.actions, samples.masks)
        for rows in map(self.engine.put, self._minibatches(len(old), rollout.plain_sizes)):
            batch = Samples._make(None if part is None else take(part, rows) for part in samples)
            if self.settings.normalize_advantage:
                batch = batch._replace(advantages=normalized(batch.advantages))
            self.optimizer.zero_gradient()
            outputs = self.engine.forward(take(observations, rows))
            self.engine.backward(PPO_LOSS, outputs, batch, take(old, rows), self.settings)
            self.optimizer.step(progress)

    def _minibatches(self, size: int, plain_sizes: list[int]) -> Iterator[np.ndarray]:
        for plain_size in plain_sizes:
            slices = minibatch_slices(size, plain_size, self.settings.batch_size)
            for _ in range(self.settings.n_epochs):
                order = self.rng.permutation(size)
                yield from (order[each] for each in slices)
