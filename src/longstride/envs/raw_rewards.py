"""Read the rewards beneath a wrapper that normalises them. A learner gets its; a score, these."""

from typing import Any

import gymnasium as gym

from longstride.envs.actions import layers


class Tally(gym.Wrapper):
    """It adds up rewards until they are taken, since a wrapper above it may skip frames."""

    _total = 0.0

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._total += float(outcome[1])
        return outcome

    def take(self) -> float:
        total, self._total = self._total, 0.0
        return total


def tally_raw_rewards(env: gym.Env) -> Tally | None:
    """Put a Tally beneath the innermost normaliser of rewards, if there is one."""
    for layer in reversed(layers(env)):
        names = (kind.__name__.lower() for kind in type(layer).__mro__)
        if isinstance(layer, gym.Wrapper) and any("norm" in n and "rew" in n for n in names):
            layer.env = tally = Tally(layer.env)
            return tally
    return None
