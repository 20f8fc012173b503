"""Adapt any Stable-Baselines3 or sb3-contrib model to Longstride's `Policy` protocol."""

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
    """An adapter that lets Longstride evaluate the policy of a Stable-Baselines3 model.

    It takes an object array of the environment's raw observations, and applies `normalizer` to them
    if there is one.
    """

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
        """Return the model's action distribution for each observation, without drawing an action.

        The prediction also has the state values, except for SAC and TD3, and RecurrentPPO's next
        LSTM state. `masks` marks the allowed choices.
        """
        policy, stacked = self.model.policy, self._stacked(observations)
        policy.set_training_mode(False)
        if has_q_values(policy):
            return QPolicy(lambda batch: q_values(policy, batch)).predict(stacked, masks)
        inputs = policy.obs_to_tensor(stacked)[0]
        if hasattr(policy, "actor_target"):  # TD3
            scaled = _array(policy.actor(inputs)).reshape(-1, *policy.action_space.shape)
            return Prediction(Deterministic(policy.unscale_action(scaled).reshape(len(scaled), -1)))
        if hasattr(policy, "actor"):  # SAC
            mean, log_std, sde_arguments = policy.actor.get_action_dist_params(inputs)
            action_dist = policy.actor.action_dist.proba_distribution(
                mean, log_std, **sde_arguments
            )
            return Prediction(self._distribution(action_dist.distribution, masks))
        if hasattr(policy, "lstm_actor"):
            before = self.blank_memory(len(observations)) if memory is None else memory
            values, memory = _step_lstm(policy, inputs, before)
            action_dist = policy.action_dist  # The LSTM's step has just set this.
        else:
            action_dist = policy.get_distribution(inputs)
            values, memory = policy.predict_values(inputs), None
        return Prediction(
            self._distribution(action_dist.distribution, masks), _array(values)[:, 0], memory
        )

    def blank_memory(self, count: int) -> np.ndarray:
        """Return the zero LSTM state for `count` episodes, or an empty array without an LSTM.

        Its shape is [count, 2 (actor, critic), 2 (hidden, cell), layers, units].
        """
        if (lstm := getattr(self.model.policy, "lstm_actor", None)) is None:
            return super().blank_memory(count)
        return np.zeros((count, 2, 2, lstm.num_layers, lstm.hidden_size), np.float32)

    def _distribution(self, torch_dist: Any, masks: np.ndarray | None) -> Categorical | Gaussian:
        """Convert a torch distribution to our masked categorical, or to our (squashed) Gaussian."""
        if not isinstance(torch_dist, torch.distributions.Normal):
            return Categorical(allowed_only(_array(torch_dist.logits), masks))
        box = self.model.action_space if self.model.policy.squash_output else None
        return Gaussian(_array(torch_dist.mean), _array(torch_dist.stddev), box)

    def _stacked(self, observations: np.ndarray) -> Any:
        """Stack separate observations into the batch that SB3 expects, and normalise the batch."""
        first = observations[0]
        stacked: Any = (
            np.stack(list(observations))
            if not isinstance(first, dict)
            else {key: np.stack([each[key] for each in observations]) for key in first}
        )
        return stacked if self.normalizer is None else self.normalizer.normalize_obs(stacked)


def has_q_values(policy: Any) -> bool:
    """Tell whether an SB3 policy is that of DQN or QRDQN, and so acts by Q-values."""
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
    """Run a recurrent policy for one step, and return its state values and its next LSTM state.

    `memory` and the returned state have the shape that `SB3Policy.blank_memory` gives. The step
    also leaves its action distribution in `policy.action_dist`.
    """
    from sb3_contrib.common.recurrent.type_aliases import RNNStates

    states = torch.as_tensor(memory, device=policy.device).movedim(0, 3).contiguous()
    starts = torch.zeros(len(memory), device=policy.device)
    _, values, _, after = policy(inputs, RNNStates(*map(tuple, states)), starts, deterministic=True)
    return values, _array(torch.stack([torch.stack(each) for each in after]).movedim(3, 0))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
