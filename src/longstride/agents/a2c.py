"""Advantage actor-critic (Mnih et al. 2016): one gradient step on each rollout."""

from torch import Tensor
from torch.nn.functional import mse_loss

from longstride.agents.engine import Loss, Samples
from longstride.agents.fast import a2c_gradient
from longstride.agents.on_policy import OnPolicy, Rollout, normalized, policy_terms
from longstride.agents.settings import A2CSettings


def a2c_loss(
    outputs: Tensor, values: Tensor, samples: Samples[Tensor], settings: A2CSettings
) -> Tensor:
    """Return -mean(A log pi(a|s)) + vf_coef mean((R - V(s))^2) - ent_coef mean(H(pi(.|s)))."""
    log_probabilities, entropy = policy_terms(outputs, samples)
    return (
        -(samples.advantages * log_probabilities).mean()
        + settings.vf_coef * mse_loss(values.flatten(), samples.returns)
        - settings.ent_coef * entropy
    )


A2C_LOSS = Loss(a2c_loss, a2c_gradient)


class A2C(OnPolicy[A2CSettings]):
    keeps_acting_graph = True

    def update(self, rollout: Rollout, progress: float) -> None:
        for _ in rollout.plain_sizes:
            self.optimizer.zero_gradient()
            self.differentiate(rollout)
            self.optimizer.step(progress)

    def differentiate(self, rollout: Rollout) -> None:
        samples = self.samples(rollout)
        if self.settings.normalize_advantage:
            samples = samples._replace(advantages=normalized(samples.advantages))
        outputs = self.engine.forward_rollout(rollout.observations)
        self.engine.backward(A2C_LOSS, outputs, samples, self.settings)
