"""The policy of any Stable-Baselines3 or sb3-contrib model, as our evaluator takes it."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize

from longstride.agents.policy import (
    Categorical,
    Deterministic,
    Gaussian,
    Policy,
    Prediction,
    QPolicy,
    allowed_only,
)


class SB3Policy(Policy):
    """An SB3 model's policy. It takes an object array of the environment's raw observations."""

    def __init__(self, model: Any, normalizer: VecNormalize | None = None) -> None:
        self.model, self.normalizer = model, normalizer
        self.is_stochastic = not (
            has_q_values(model.policy) or hasattr(model.policy, "actor_target")
        )

    @torch.no_grad()
    def predict(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None = None,
        memory: np.ndarray | None = None,
    ) -> Prediction:
        policy, stacked = self.model.policy, self._stacked(observations)
        policy.set_training_mode(False)
        if has_q_values(policy):
            return QPolicy(lambda seen: q_values(policy, seen)).predict(stacked, masks)
        inputs = policy.obs_to_tensor(stacked)[0]
        if hasattr(policy, "actor_target"):  # TD3
            scaled = _array(policy.actor(inputs)).reshape(-1, *policy.action_space.shape)
            return Prediction(Deterministic(policy.unscale_action(scaled).reshape(len(scaled), -1)))
        if hasattr(policy, "actor"):  # SAC
            mean, log_std, more = policy.actor.get_action_dist_params(inputs)
            found = policy.actor.action_dist.proba_distribution(mean, log_std, **more)
            return Prediction(self._distribution(found.distribution, masks))
        if hasattr(policy, "lstm_actor"):
            before = self.blank_memory(len(observations)) if memory is None else memory
            values, memory = _step_lstm(policy, inputs, before)
            found = policy.action_dist  # of that step
        else:
            found, values, memory = (
                policy.get_distribution(inputs),
                policy.predict_values(inputs),
                None,
            )
        return Prediction(
            self._distribution(found.distribution, masks), _array(values)[:, 0], memory
        )

    def blank_memory(self, count: int) -> np.ndarray:
        """Return zeros of shape [count, actor and critic, hidden and cell, layers, units]."""
        if (lstm := getattr(self.model.policy, "lstm_actor", None)) is None:
            return super().blank_memory(count)
        return np.zeros((count, 2, 2, lstm.num_layers, lstm.hidden_size), np.float32)

    def _distribution(self, theirs: Any, masks: np.ndarray | None) -> Categorical | Gaussian:
        if not isinstance(theirs, torch.distributions.Normal):
            return Categorical(allowed_only(_array(theirs.logits), masks))
        box = self.model.action_space if self.model.policy.squash_output else None
        return Gaussian(_array(theirs.mean), _array(theirs.stddev), box)

    def _stacked(self, observations: np.ndarray) -> Any:
        first = observations[0]
        stacked: Any = (
            np.stack(list(observations))
            if not isinstance(first, dict)
            else {key: np.stack([each[key] for each in observations]) for key in first}
        )
        return stacked if self.normalizer is None else self.normalizer.normalize_obs(stacked)


def has_q_values(policy: Any) -> bool:
    return hasattr(policy, "q_net") or hasattr(policy, "quantile_net")


@torch.no_grad()
def q_values(policy: Any, observations: Any) -> np.ndarray:
    """Return the Q-values [n, actions]. QRDQN's are the means of its quantiles."""
    inputs = policy.obs_to_tensor(observations)[0]
    table = (
        policy.q_net(inputs) if hasattr(policy, "q_net") else policy.quantile_net(inputs).mean(1)
    )
    return table.cpu().numpy()


def _step_lstm(policy: Any, inputs: Any, memory: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    from sb3_contrib.common.recurrent.type_aliases import RNNStates

    states = torch.as_tensor(memory, device=policy.device).movedim(0, 3).contiguous()
    starts = torch.zeros(len(memory), device=policy.device)
    _, values, _, after = policy(inputs, RNNStates(*map(tuple, states)), starts, deterministic=True)
    return values, _array(torch.stack([torch.stack(each) for each in after]).movedim(3, 0))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
