"""A2C with an intrinsic curiosity module (Pathak et al. 2017).

    bonus = bonus_scale * forward error
    loss  = policy_weight * A2C loss + (1 - beta) * inverse loss + beta * forward loss

An encoder maps an observation s to features phi(s). The inverse model predicts the action that led
from phi(s) to phi(s'), which makes the features describe what the agent can change. The forward
model predicts phi(s') from phi(s) and the action, and errs most where the agent has seldom been.

Nothing in that loss limits the size of phi, and so of the bonus. With `unit_features`, the forward
model works on phi scaled to length 1, and all weights start orthogonal, as the policy's do.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from longstride.agents import networks
from longstride.agents.a2c import A2C
from longstride.agents.actor_critic import Samples
from longstride.agents.autograd import TorchNetwork, in_precision
from longstride.agents.on_policy import Rollout, actor_critic, flat
from longstride.agents.settings import CuriositySettings
from longstride.agents.trainer import RunConfig
from longstride.envs.batch import Layout

_VECTOR_FEATURES = 16  # the size of phi where observations are vectors


class CuriosityModule(nn.Module):
    """The encoder, the inverse model and the forward model of the intrinsic curiosity module."""

    def __init__(self, layout: Layout, n_choices: int, unit_features: bool = False) -> None:
        super().__init__()
        if layout.image_side:
            self.encoder, hidden = networks.image_trunk("pathak", layout), 256
        else:
            # Bounded features keep the bonus small, whatever the scale of the observations.
            layers = networks.mlp([math.prod(layout.shape), 64, _VECTOR_FEATURES], nn.ELU)
            self.encoder, hidden = layers.append(nn.Tanh()), 64
        features = networks.n_outputs(self.encoder, layout)
        self.inverse_model = networks.mlp([2 * features, hidden, n_choices], nn.ReLU)
        self.forward_model = networks.mlp([features + n_choices, hidden, features], nn.ReLU)
        self._n_choices = n_choices
        self._feature_scale = 1.0  # The forward model sees the encoder's output divided by this.
        if unit_features:
            # Dense layers learn best from features of variance 1, so the inverse model gets those.
            self.encoder.append(nn.LayerNorm(features, elementwise_affine=False))
            self._feature_scale = math.sqrt(features)
            networks.orthogonal(self, {self.inverse_model[-1]: 0.01, self.forward_model[-1]: 0.01})

    def forward(self, phi: Tensor, choices: Tensor, next_phi: Tensor) -> tuple[Tensor, Tensor]:
        """Return each transition's inverse loss and forward error (half the squared distance)."""
        logits = self.inverse_model(torch.cat([phi, next_phi], dim=1))
        phi, next_phi = phi / self._feature_scale, next_phi / self._feature_scale
        predicted = self.forward_model(torch.cat([phi, one_hot(choices, self._n_choices)], dim=1))
        errors = (predicted - next_phi.detach()).square().sum(1) / 2
        return cross_entropy(logits, choices, reduction="none"), errors


class Curiosity(A2C):
    """The A2C learner with a curiosity bonus added to its rewards."""

    settings: CuriositySettings
    network: TorchNetwork

    def __init__(self, config: RunConfig[CuriositySettings]) -> None:
        self.curiosity = CuriosityModule(
            config.env.layout, config.n_choices, config.settings.unit_features
        )
        network = TorchNetwork(config, actor_critic(config), curiosity=self.curiosity)
        super().__init__(config, network)
        precision = "float32" if config.is_small else config.settings.precision
        self._encode = in_precision(self.curiosity.encoder, precision)

    def differentiate(self, rollout: Rollout) -> tuple[Samples, dict[str, float]]:
        """Store the gradient of the joint loss in the network, with bonuses added to the rewards.

        Return the rollout's samples and A2C's diagnostics.
        """
        bonuses, loss = self.bonuses_and_loss(rollout)
        outcome = super().differentiate(rollout._replace(rewards=rollout.rewards + bonuses))
        self.network.optimizer.gradient.mul_(self.settings.policy_weight)
        loss.backward()
        return outcome

    def bonuses_and_loss(self, rollout: Rollout) -> tuple[np.ndarray, Tensor]:
        """Return the curiosity bonuses [time, env] and the curiosity module's loss."""
        to_device = self.network.to_device
        choices = to_device(rollout.choices.ravel())
        # Each observation is encoded once, though most are also another's next observation.
        observations = np.concatenate([flat(rollout.inputs), rollout.last_inputs])
        n_envs = rollout.ends.shape[1]
        next_rows = np.arange(len(choices)) + n_envs
        next_rows[rollout.is_last.ravel()] = np.arange(len(choices), len(observations))
        # Only the newest observation is encoded. A history includes the last action, which would
        # leave the inverse model nothing to learn.
        phi = self._encode(to_device(self.config.newest(observations)))
        next_phi = phi.index_select(0, to_device(next_rows))
        inverse_losses, errors = self.curiosity(phi[: len(choices)], choices, next_phi)
        losses = torch.lerp(inverse_losses, errors, self.settings.beta)
        # Some environments give no frame after a termination. Such a step has no loss or bonus.
        has_next_frame = (
            ~rollout.ends
            | (rollout.discounts > 0)
            | self.config.env.layout.has_terminal_observation
        )
        n_counted = max(1, int(has_next_frame.sum()))
        weights = to_device(has_next_frame.ravel().astype(np.float32) / n_counted)
        forward_errors = (
            errors.detach().cpu().numpy().reshape(has_next_frame.shape) * has_next_frame
        )
        return self.settings.bonus_scale * forward_errors, losses @ weights
