"""sb3-contrib's MaskablePPO, RecurrentPPO and QRDQN."""

from typing import Any, ClassVar

import numpy as np
import torch
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates

from longstride.learners.pace import minibatch_slices
from longstride.learners.sb3 import SB3, SavedModel
from longstride.learners.sb3_paced import Minibatches, PacedOffPolicy, PacedOnPolicy, Recorder
from longstride.learners.sb3_settings import (
    SB3MaskablePPOSettings,
    SB3QRDQNSettings,
    SB3RecurrentPPOSettings,
)


class _MaskableRecorder(Recorder, MaskableRolloutBuffer):  # type: ignore[misc]
    """MaskablePPO asserts that its buffer is of this class."""


class _MaskableMinibatches(Minibatches, MaskableRolloutBuffer):
    pass


class _MaskableDictMinibatches(Minibatches, MaskableDictRolloutBuffer):
    pass


class _PacedMaskablePPO(PacedOnPolicy, MaskablePPO):
    recorder_class = _MaskableRecorder
    buffer_class = _MaskableMinibatches
    dict_buffer_class = _MaskableDictMinibatches

    def train(self) -> None:
        # Unlike PPO, it would divide a minibatch of one by its undefined standard deviation.
        size, plain_size = self.rollout_buffer.size() * self.n_envs, self.n_steps * self.n_envs
        slices = minibatch_slices(size, plain_size, self.batch_size or plain_size)
        self.normalize_advantage &= all(each.stop - each.start > 1 for each in slices)
        super().train()


class _PacedQRDQN(PacedOffPolicy, QRDQN):
    pass


class SB3Contrib(SB3):
    algorithms: ClassVar[dict[type, dict[str, Any]]] = {
        SB3MaskablePPOSettings: {"decision": MaskablePPO, "step": _PacedMaskablePPO},
        SB3RecurrentPPOSettings: {"decision": RecurrentPPO},
        SB3QRDQNSettings: {"decision": QRDQN, "step": _PacedQRDQN},
    }


class RecurrentModel(SavedModel):
    """A RecurrentPPO model that can only play."""

    def predict(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As at an episode's start."""
        return self.predict_from(self.blank_memories(len(observations)), observations)[:2]

    def blank_memories(self, count: int) -> np.ndarray:
        """[count, the actor's and the critic's LSTM, hidden and cell state, layers, units]"""
        lstm = self.model.policy.lstm_actor
        return np.zeros((count, 2, 2, lstm.num_layers, lstm.hidden_size), np.float32)

    @torch.no_grad()
    def predict_from(
        self, memories: np.ndarray, observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        policy = self.model.policy
        policy.set_training_mode(False)
        inputs = policy.obs_to_tensor(self._stacked(observations))[0]
        states = torch.as_tensor(memories, device=policy.device).movedim(0, 3).contiguous()
        before = RNNStates(*map(tuple, states))
        starts = torch.zeros(len(memories), device=policy.device)
        _, values, _, after = policy(inputs, before, starts, deterministic=True)
        logits = policy.action_dist.distribution.logits  # of the call above
        states = torch.stack([torch.stack(each) for each in after]).movedim(3, 0)
        return logits.cpu().numpy(), values.cpu().numpy()[:, 0], states.cpu().numpy()


class SB3Recurrent(SB3Contrib, RecurrentModel):
    auto_policy = "{}LstmPolicy"
