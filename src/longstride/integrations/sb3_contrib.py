"""sb3-contrib's MaskablePPO, RecurrentPPO and QRDQN."""

from typing import Any, ClassVar

from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable.buffers import MaskableDictRolloutBuffer, MaskableRolloutBuffer

from longstride.agents.pace import minibatch_slices
from longstride.integrations.sb3 import SB3
from longstride.integrations.sb3_paced import Minibatches, PacedOffPolicy, PacedOnPolicy, Recorder
from longstride.integrations.sb3_settings import (
    SB3MaskablePPOSettings,
    SB3QRDQNSettings,
    SB3RecurrentPPOSettings,
)


class _MaskableRecorder(Recorder, MaskableRolloutBuffer):  # type: ignore[misc]
    """A recorder that passes MaskablePPO's assertion about the class of its buffer."""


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
