"""Stable-Baselines3's SAC and TD3, which act in a Box and have several optimisers."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common import noise

from longstride.learners.sb3 import SB3
from longstride.learners.sb3_settings import SB3BoxSettings
from longstride.learners.training import Arrays, Training

_NOISES = {
    "normal": noise.NormalActionNoise,
    "ornstein-uhlenbeck": noise.OrnsteinUhlenbeckActionNoise,
}


class SB3Box(SB3):
    def __init__(self, training: Training[SB3BoxSettings]) -> None:
        super().__init__(training)
        settings, shape = training.settings, self.model.action_space.shape
        if settings.noise_type is not None:
            spread = np.full(shape, settings.noise_std)
            self.model.action_noise = _NOISES[settings.noise_type](np.zeros(shape), spread)

    def state(self) -> Arrays:
        return super().state() | {
            name: each.detach().cpu().numpy() for name, each in self._temperature().items()
        }

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        for name, each in self._temperature().items():
            if name in arrays:  # weights alone lack it
                each.data.copy_(torch.tensor(arrays[name]))

    def _optimizers(self) -> dict[str, Any]:
        found = {"optimizer": self.model.critic.optimizer, "of_actor": self.model.actor.optimizer}
        if self._temperature():
            found["of_temperature"] = self.model.ent_coef_optimizer
        return found

    def _temperature(self) -> dict[str, torch.Tensor]:
        """SAC's entropy coefficient, where it is learnt."""
        learnt = getattr(self.model, "log_ent_coef", None)
        return {} if learnt is None else {"log_ent_coef": learnt}
